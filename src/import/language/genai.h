// The folders of ONNX Runtime GenAI.
#pragma once

#include <string>

#include "graph/graph.h"
#include "tilewright/options.h"

namespace tw::language {

constexpr const char* genai_config = "genai_config.json";

/// The folder's decoder, with the inputs and the output of any other language model. Its keys and
/// values keep their names, types and shapes.
Graph import_genai(const std::string& folder, const ImportOptions& options);

}  // namespace tw::language
