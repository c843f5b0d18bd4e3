#pragma once

#include "import/onnx/call.h"
#include "import/onnx/datum.h"

namespace tw::onnx {

/// The attribute that a GatherBlockQuantized gains if its data is int4 or uint4.
constexpr std::string_view is_unpacked = "is_unpacked";

/// Lets a converter for bytes serve a node that makes an int4 or uint4 tensor.
class FourBits {
 public:
  /// Replaces those of `attributes` that name such a type, for as long as it lives.
  FourBits(const NodeProto& node, const Data& inputs, Attributes& attributes);
  FourBits(const FourBits&) = delete;
  FourBits& operator=(const FourBits&) = delete;

  Data convert(const std::function<Terms(Call&)>& converter, Call& call) const;

 private:
  std::string_view type_;
  bool is_narrow_ = false;  ///< The result has four bits.
  AttributeProto stand_in_;
};

}  // namespace tw::onnx
