#pragma once

#include "import/import.h"
#include "import/source.h"
#include "ops/composer.h"

namespace tw::onnx {

struct ModelProto;

Graph import_model(const ModelSource& source, const ImportOptions& options);

/// Converts a model as a part of a larger graph, which gives it these inputs. Returns its outputs.
std::map<std::string, Term> inline_model(const ModelProto& model, Composer& composer,
                                         const std::map<std::string, Term>& inputs,
                                         const ImportOptions& options);

}  // namespace tw::onnx
