#pragma once

#include "import/import.h"
#include "import/onnx/proto.h"

namespace tw::onnx {

/// The user's operator for a node, or null.
const OpRef* find_custom(const CustomOperators& custom, const NodeProto& node);

/// Counts the nodes that the model has once its functions are expanded. Throws `Unsupported` if
/// they are too many, or with a list of every operator that is not supported.
std::int64_t survey(const ModelProto& model, const CustomOperators& custom);

}  // namespace tw::onnx
