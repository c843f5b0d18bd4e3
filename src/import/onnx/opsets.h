#pragma once

#include "import/onnx/proto.h"

namespace tw::onnx {

/// Throws `Unsupported` if a built-in operator may mean something in that version of its domain
/// which its converter does not know.
void check_opset(const NodeProto& node, int version);

}  // namespace tw::onnx
