#include "import/onnx/four_bits.h"

#include <algorithm>
#include <array>

namespace tw::onnx {
namespace {

// The numbers of the element types in a file.
constexpr std::int64_t uint8_code = 2, int8_code = 3, uint4_code = 21, int4_code = 22;

/// The input whose element type the result has, for the operators that take four bits.
constexpr auto type_sources = std::to_array<std::pair<std::string_view, std::size_t>>({
    {"CastLike", 1},
    {"Flatten", 0},
    {"Pad", 0},
    {"QuantizeLinear", 2},
    {"Reshape", 0},
    {"Squeeze", 0},
    {"Transpose", 0},
    {"Unsqueeze", 0},
});

}  // namespace

FourBits::FourBits(const NodeProto& node, const Data& inputs, Attributes& attributes)
    : type_(node.type) {
  for (const auto& [type, position] : type_sources) {
    if (type == type_ && position < inputs.size()) is_narrow_ = inputs[position].has_four_bits;
  }
  // Unless it is told, that operator takes each byte to hold several elements.
  if (type_ == "GatherBlockQuantized" && !inputs.empty() && inputs[0].has_four_bits) {
    stand_in_ = {.type = AttributeProto::Type::Integer, .integer = 1};
    attributes[is_unpacked] = &stand_in_;
  }
  if (type_ == "BitCast" && std::ranges::any_of(inputs, &Datum::has_four_bits))
    throw Unsupported("the element types int4 and uint4 are not supported here");
  const std::string_view name = type_ == "Cast"             ? "to"
                                : type_ == "QuantizeLinear" ? "output_dtype"
                                                            : "value";
  const auto found = attributes.find(name);
  if (found == attributes.end()) return;
  const AttributeProto& given = *found->second;
  const bool names_type =
      name != "value" && (given.integer == uint4_code || given.integer == int4_code);
  if (!names_type && !(given.tensor && given.tensor->nibbles)) return;
  stand_in_ = given;
  stand_in_.integer = given.integer == int4_code ? int8_code : uint8_code;
  if (given.tensor)
    stand_in_.tensor = std::make_shared<TensorProto>(TensorProto{.array = given.tensor->nibbles});
  found->second = &stand_in_;
  is_narrow_ = true;
}

Data FourBits::convert(const std::function<Terms(Call&)>& converter, Call& call) const {
  if (!is_narrow_) return as_data(converter(call));
  const bool casts = type_.starts_with("Cast");
  if (casts && is_float(call.input(0).dtype())) {
    // Halves round away from zero, as in ONNX Runtime.
    const Term x = cast(DType::Float64, call.input(0));
    call.replace_input(0, cast(DType::Int32, where(x < 0, x - 0.5, x + 0.5)));
  }
  Term bytes = converter(call).at(0);
  const int least = is_signed(bytes.dtype()) ? -8 : 0;
  if (casts) bytes = elementwise("bitwise_and", {bytes - least, 15}) + least;
  if (type_ == "QuantizeLinear") bytes = clip(bytes, least, least + 15);
  Datum result = bytes;
  result.has_four_bits = true;
  return {result};
}

}  // namespace tw::onnx
