#include "import/language/weight_types.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "graph/decode.h"
#include "ops/terms.h"
#include "support/strided.h"
#include "support/text.h"
#include "tilewright/error.h"
#include "tilewright/te.h"

namespace tw::language {
namespace {

/// The bytes of one block, as `Int32`.
using Block = std::function<Expr(const Expr& offset)>;

}  // namespace

/// Where a field of an encoding, or its scale, lies in a block.
struct PlaneSource {
  int weights;                                       ///< How many share an entry.
  int start;                                         ///< The byte from which `entry` counts.
  Expr (*entry)(const Block& bytes, const Expr& i);  ///< The block's i-th.
};

namespace {

using enum DType;

/// The k-th field of `width` bits, from the low end.
Expr bits(int width, const Expr& byte, const Expr& k) {
  return byte >> cast(Int32, k * width) & ((1 << width) - 1);
}

Expr half(const Block& b, const Expr&) { return bitcast(Float16, cast(UInt16, b(0) | b(1) << 8)); }

Expr whole_byte(const Block& b, const Expr& i) { return b(i); }

Expr single_bit(const Block& b, const Expr& i) { return bits(1, b(i / 8), i % 8); }

/// A run of bytes holds that many entries in its lowest bits, as many in the next, and so on.
template <int width, int run>
Expr striped(const Block& b, const Expr& i) {
  constexpr int stripes = 8 / width;
  return bits(width, b(i / (run * stripes) * run + i % run), i / run % stripes);
}

template <int k>
Expr nibble(const Block& b, const Expr& i) {
  return bits(4, b(i), k);
}

/// Twelve bytes hold eight scales (k = 0) and eight minima (k = 1) of six bits.
template <int k>
Expr six_bits(const Block& b, const Expr& i) {
  const Expr first = b(4 * k + i % 4);
  return select(i < 4, first & 63, bits(4, b(8 + i % 4), k) | first >> 6 << 4);
}

Expr q3_k_scale(const Block& b, const Expr& i) {
  return (bits(4, b(i % 8), i / 8) | bits(2, b(8 + i % 4), i / 4) << 4) - 32;
}

Expr iq4_xs_scale(const Block& b, const Expr& i) {
  return (bits(4, b(2 + i / 2), i % 2) | bits(2, b(i / 4), i % 4) << 4) - 32;
}

// clang-format off
constexpr PlaneSource q4_0[] = {{1, 2, striped<4, 16>}, {32, 0, half}};
constexpr PlaneSource q4_1[] = {{1, 4, striped<4, 16>}, {32, 0, half}, {32, 2, half}};
constexpr PlaneSource q5_0[] = {{1, 6, striped<4, 16>}, {1, 2, single_bit}, {32, 0, half}};
constexpr PlaneSource q5_1[] = {{1, 8, striped<4, 16>}, {1, 4, single_bit}, {32, 0, half},
                                {32, 2, half}};
constexpr PlaneSource q8_0[] = {{1, 2, whole_byte}, {32, 0, half}};
constexpr PlaneSource q2_k[] = {{1, 16, striped<2, 32>}, {16, 0, nibble<0>}, {16, 0, nibble<1>},
                                {256, 80, half}, {256, 82, half}};
constexpr PlaneSource q3_k[] = {{1, 32, striped<2, 32>}, {1, 0, striped<1, 32>},
                                {16, 96, q3_k_scale}, {256, 108, half}};
constexpr PlaneSource q4_k[] = {{1, 16, striped<4, 32>}, {32, 4, six_bits<0>}, {32, 4, six_bits<1>},
                                {256, 0, half}, {256, 2, half}};
constexpr PlaneSource q5_k[] = {{1, 48, striped<4, 32>}, {1, 16, striped<1, 32>},
                                {32, 4, six_bits<0>}, {32, 4, six_bits<1>}, {256, 0, half},
                                {256, 2, half}};
constexpr PlaneSource q6_k[] = {{1, 0, striped<4, 64>}, {1, 128, striped<2, 32>},
                                {16, 192, whole_byte}, {256, 208, half}};
constexpr PlaneSource iq4_xs[] = {{1, 8, striped<4, 16>}, {32, 2, iq4_xs_scale}, {256, 0, half}};
constexpr PlaneSource mxfp4[] = {{1, 1, striped<4, 16>}, {32, 0, whole_byte}};
// clang-format on

constexpr auto weight_types = std::to_array<WeightType>({
    {"F32", 0, 1, 4, Float32},
    {"F16", 1, 1, 2, Float16, "float16"},
    {"BF16", 30, 1, 2, BFloat16, "bfloat16"},
    {"Q4_0", 2, 32, 18, UInt8, "q4_0", q4_0},
    {"Q4_1", 3, 32, 20, UInt8, "q4_1", q4_1},
    {"Q5_0", 6, 32, 22, UInt8, "q5_0", q5_0},
    {"Q5_1", 7, 32, 24, UInt8, "q5_1", q5_1},
    {"Q8_0", 8, 32, 34, UInt8, "q8_0", q8_0},
    {"Q2_K", 10, 256, 84, UInt8, "q2_k", q2_k},
    {"Q3_K", 11, 256, 110, UInt8, "q3_k", q3_k},
    {"Q4_K", 12, 256, 144, UInt8, "q4_k", q4_k},
    {"Q5_K", 13, 256, 176, UInt8, "q5_k", q5_k},
    {"Q6_K", 14, 256, 210, UInt8, "q6_k", q6_k},
    {"IQ4_NL", 20, 32, 18, UInt8, "iq4_nl", q4_0},
    {"IQ4_XS", 23, 256, 136, UInt8, "iq4_xs", iq4_xs},
    {"MXFP4", 39, 32, 17, UInt8, "mxfp4", mxfp4},
});

/// The types that GGUF has besides, so that a refusal can name them.
constexpr auto other_types = std::to_array<std::pair<int, std::string_view>>({{9, "Q8_1"},
                                                                              {15, "Q8_K"},
                                                                              {16, "IQ2_XXS"},
                                                                              {17, "IQ2_XS"},
                                                                              {18, "IQ3_XXS"},
                                                                              {19, "IQ1_S"},
                                                                              {21, "IQ3_S"},
                                                                              {22, "IQ2_S"},
                                                                              {24, "I8"},
                                                                              {25, "I16"},
                                                                              {26, "I32"},
                                                                              {27, "I64"},
                                                                              {28, "F64"},
                                                                              {29, "IQ1_M"},
                                                                              {34, "TQ1_0"},
                                                                              {35, "TQ2_0"},
                                                                              {40, "NVFP4"},
                                                                              {41, "Q1_0"}});

[[noreturn]] void refuse_type(std::string_view name) {
  std::vector<std::string> names;
  for (const WeightType& type : weight_types) names.emplace_back(type.name);
  throw Unsupported(fmt::format("the weight type {} is not supported; those that are: {}",
                                printable(name), join(names)));
}

/// One plane of the weights, from the bytes of their rows.
std::vector<Tensor> split_blocks(OpCall& call) {
  const WeightType& type = weight_type_named(call.attrs.text("type"));
  const std::size_t plane = call.attrs.integer("plane");
  const std::vector<Field>& fields = encoding_named(type.encoding).fields;
  const PlaneSource& source = type.planes[plane];
  const Tensor& rows = call.inputs[0];
  const int last = rows.rank() - 1;
  const int entries = type.values / source.weights;
  const auto element = [&](const Indices& at) {
    const Expr start = at[last] / entries * type.bytes + source.start;
    const Expr entry = source.entry(
        [&](const Expr& offset) { return cast(Int32, rows(replaced(at, last, start + offset))); },
        at[last] % entries);
    return plane < fields.size() ? cast(fields[plane].type, entry) : entry;
  };
  return {te::compute(replaced(rows.shape(), last, rows.shape()[last] / type.bytes * entries),
                      element, "plane")};
}

}  // namespace

const WeightType& weight_type_numbered(std::int64_t id) {
  const auto* const found = std::ranges::find(weight_types, id, &WeightType::id);
  if (found != weight_types.end()) return *found;
  for (const auto& [other, name] : other_types) {
    if (other == id) refuse_type(name);
  }
  refuse_type(std::to_string(id));
}

const WeightType& weight_type_named(std::string_view name) {
  const auto* const found = std::ranges::find(weight_types, name, &WeightType::name);
  if (found == weight_types.end()) refuse_type(name);
  return *found;
}

StoredTensor tensor_at(const Array& data, std::uint64_t offset, const WeightType& type,
                       Ints shape) {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size <= 0; }))
    throw InvalidModel("it has the impossible shape " + shape_text(shape));
  const std::int64_t length = shape.empty() ? 1 : shape.back();
  if (length % type.values != 0) {
    throw InvalidModel(fmt::format("its rows of {} end inside a block of {}, which holds {}",
                                   length, type.name, type.values));
  }
  std::uint64_t bytes = 0;
  bool overflows = __builtin_mul_overflow(length / type.values, type.bytes, &bytes);
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis)
    overflows = __builtin_mul_overflow(bytes, shape[axis], &bytes) || overflows;
  if (overflows || offset > data.bytes() || bytes > data.bytes() - offset)
    throw InvalidModel("it ends after the file does, which is truncated; download it again");
  return {&type, std::move(shape), bytes_at(data, offset, bytes)};
}

Array bytes_at(const Array& file, std::size_t offset, std::size_t count) {
  return {UInt8,
          {static_cast<std::int64_t>(count)},
          file.data() + offset,
          std::make_shared<const Array>(file)};
}

Array stored_rows(const StoredTensor& tensor) {
  const WeightType& type = *tensor.type;
  Ints shape = tensor.shape;
  if (type.values > 1) shape.back() = shape.back() / type.values * type.bytes;
  const Array rows(type.element, shape, tensor.bytes.data(),
                   std::make_shared<const Array>(tensor.bytes));
  const bool is_aligned =
      reinterpret_cast<std::uintptr_t>(rows.data()) % size_of(rows.dtype()) == 0;
  return is_aligned ? rows : clone(rows);
}

Term decode_rows(const WeightType& type, const Term& rows) {
  if (type.encoding.empty() || (type.planes.empty() && rows.rank() == 1))
    return cast(Float32, rows);
  static const OpRef split =
      std::make_shared<Op>(Op{"split_blocks", {{"type", ""}, {"plane", 0}}, split_blocks});
  Composer& composer = rows.composer();
  Terms planes;
  Ints blocks;
  if (type.planes.empty()) std::tie(planes, blocks) = std::pair(Terms{rows}, Ints(rows.rank(), 1));
  for (const PlaneSource& source : type.planes) {
    const Attrs attrs{{"type", std::string(type.name)}, {"plane", std::ssize(planes)}};
    planes.push_back(composer.apply(split, {rows}, attrs)[0]);
    blocks.insert(blocks.end(), rows.rank() - 1, 1);
    blocks.push_back(source.weights);
  }
  if (planes.size() == encoding_named(type.encoding).fields.size()) {
    planes.push_back(composer.tensor(Float32, Ints(rows.rank(), 1), {1}));
    for (const Expr& size : planes[0].shape()) blocks.push_back(as_integer(size).value());
  }
  return composer.apply(decode_op(), planes,
                        {{"encoding", std::string(type.encoding)}, {"blocks", blocks}})[0];
}

}  // namespace tw::language
