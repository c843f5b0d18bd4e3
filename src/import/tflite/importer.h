#pragma once

#include "import/import.h"
#include "import/source.h"

namespace tw::tflite {

Graph import_model(ModelSource source, const ImportOptions& options);

}  // namespace tw::tflite
