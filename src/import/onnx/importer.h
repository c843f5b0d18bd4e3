#pragma once

#include "import/import.h"
#include "import/source.h"

namespace tw::onnx {

Graph import_model(const ModelSource& source, const ImportOptions& options);

}  // namespace tw::onnx
