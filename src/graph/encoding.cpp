#include "graph/encoding.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "support/check.h"
#include "support/text.h"
#include "tilewright/te.h"

namespace tw {
namespace {

using enum DType;
using Fields = std::span<const Expr>;

constexpr Field u1{UInt8, 1};
constexpr Field u2{UInt8, 2};
constexpr Field u4{UInt8, 4};
constexpr Field u8{UInt8, 8};
constexpr Field i4{Int8, 4};
constexpr Field i8{Int8, 8};
constexpr Field f16{Float16, 16};

Expr whole(const Expr& entry) { return cast(Int32, entry); }
Expr real(const Expr& entry) { return cast(Float32, entry); }

/// A level whose low bits are in the first field, and the rest in the second.
Expr joined_level(Fields f, int low_bits) { return whole(f[0]) | whole(f[1]) << low_bits; }

/// Sixteen small numbers fit in four words, so a vector looks them up without touching memory.
Expr look_up(const std::array<std::int8_t, 16>& table, const Expr& entry) {
  const auto words = std::bit_cast<std::array<std::int32_t, 4>>(table);
  const Expr index = whole(entry);
  const auto pair = [&](int first) {
    return select((index & 4) == 0, integer(Int32, words[first]), integer(Int32, words[first + 1]));
  };
  return select((index & 8) == 0, pair(0), pair(2)) << (24 - (index & 3) * 8) >> 24;
}

Expr nonlinear(const Expr& entry) {
  return look_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, entry);
}

/// An entry of a table whose length is a power of two, one bit of the index at a time.
Expr choose(std::span<const double> table, const Expr& index) {
  if (table.size() == 1) return constant(Float32, table[0]);
  const int half = static_cast<int>(table.size() / 2);
  return select((index & half) == 0, choose(table.first(half), index),
                choose(table.last(half), index));
}

constexpr auto four_bit_floats =
    std::to_array<double>({0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25, 0, -1.0 / 192,
                           -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25});
constexpr auto normal_quantiles = std::to_array<double>(
    {-1, -0.696192801, -0.525073051, -0.394917488, -0.284441382, -0.184773430, -0.091050036, 0,
     0.079580300, 0.160930201, 0.246112302, 0.337915242, 0.440709829, 0.562617004, 0.722956836, 1});

Affine widened(Fields f) { return {real(f[0])}; }
Affine less_zero_point(Fields f) { return {whole(f[0]), whole(f[1])}; }

/// The last four fields are a small scale and minimum, and the factors that many of those share.
Affine in_superblocks(const Expr& level, Fields all) {
  const Fields f = all.last(4);
  return {level, 0, real(f[2]) * real(f[0]), -(real(f[3]) * real(f[1]))};
}

/// Floats of four bits, doubled to make them whole, times 2 to the power of a byte less 128.
Affine microscaled(Fields f) {
  const Expr power = whole(f[1]);
  return {look_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, f[0]), 0,
          bitcast(Float32, select(power < 2, integer(Int32, 1 << 21) << power, (power - 1) << 23))};
}

Expr magnitude(const Expr& least, const Expr& greatest) { return max(-least, greatest); }

template <int low, int high>
Expr whole_number(const Expr& level) {
  return select(level == level, clamp(round(level), low, high), 0);
}

/// A power of two brings each channel's largest weight near the top of the range, and changes no
/// digit. A channel that has an infinity or a NaN is not scaled.
constexpr Rounding to_float16{
    0, Float32,
    [](const Expr& least, const Expr& greatest) {
      const Expr power = bitcast(Int32, magnitude(least, greatest)) & 0x7F800000;
      return select(power == 0x7F800000, 1.0, max(bitcast(Float32, power) * 0x1p-14, 0x1p-126));
    },
    [](const Expr& level) { return level; }};

constexpr Rounding to_int8{
    0, Float32,
    [](const Expr& least, const Expr& greatest) { return magnitude(least, greatest) / 127; },
    whole_number<-127, 127>};

/// The extreme of a block becomes -8, whatever its sign, so that all sixteen levels are in use.
/// Levels are found with the rounded scale, which therefore needs range and not precision.
constexpr Rounding to_int4{32, BFloat16,
                           [](const Expr& least, const Expr& greatest) {
                             return select(-least > greatest, least, greatest) / -8;
                           },
                           whole_number<-8, 7>};

}  // namespace

const std::vector<Encoding>& all_encodings() {
  // clang-format off
  static const std::vector<Encoding> table{
      {"float16", {f16}, widened, 0, 0, 1, to_float16},
      {"bfloat16", {{BFloat16, 16}}, widened},
      {"int16", {{Int16, 16}, {Int16, 16}}, less_zero_point, -32768, 32767},
      {"uint16", {{UInt16, 16}, {UInt16, 16}}, less_zero_point, 0, 65535},
      {"int8", {i8, i8}, less_zero_point, -128, 127, 1, to_int8},
      {"uint8", {u8, u8}, less_zero_point, 0, 255},
      {"int4", {i4, i4}, less_zero_point, -8, 7, 1, to_int4},
      {"uint4", {u4, u4}, less_zero_point, 0, 15},
      {"uint2", {u2, u2}, less_zero_point, 0, 3},
      {"uint4_real_zero", {u4, {Float32, 32}},
       [](Fields f) { return Affine{whole(f[0]), 0, 1.0, -f[1]}; }, 0, 15},
      // The floats of bitsandbytes.
      {"bnb_fp4", {u4}, [](Fields f) { return Affine{choose(four_bit_floats, whole(f[0]))}; }},
      {"bnb_nf4", {u4}, [](Fields f) { return Affine{choose(normal_quantiles, whole(f[0]))}; }},
      // The blocks of GGUF.
      {"q4_0", {u4}, [](Fields f) { return Affine{whole(f[0]), 8}; }, 0, 15},
      {"q4_1", {u4, f16, f16},
       [](Fields f) { return Affine{whole(f[0]), 0, real(f[1]), real(f[2])}; }, 0, 15},
      {"q5_0", {u4, u1}, [](Fields f) { return Affine{joined_level(f, 4), 16}; }, 0, 31, 2},
      {"q5_1", {u4, u1, f16, f16},
       [](Fields f) { return Affine{joined_level(f, 4), 0, real(f[2]), real(f[3])}; }, 0, 31, 2},
      {"q8_0", {i8}, [](Fields f) { return Affine{whole(f[0])}; }, -128, 127},
      {"q2_k", {u2, u4, u4, f16, f16},
       [](Fields f) { return in_superblocks(whole(f[0]), f); }, 0, 3},
      {"q3_k", {u2, u1, i8},
       [](Fields f) { return Affine{joined_level(f, 2), 4, real(f[2])}; }, 0, 7, 2},
      {"q4_k", {u4, u8, u8, f16, f16},
       [](Fields f) { return in_superblocks(whole(f[0]), f); }, 0, 15},
      {"q5_k", {u4, u1, u8, u8, f16, f16},
       [](Fields f) { return in_superblocks(joined_level(f, 4), f); }, 0, 31, 2},
      {"q6_k", {u4, u2, i8},
       [](Fields f) { return Affine{joined_level(f, 4), 32, real(f[2])}; }, 0, 63, 2},
      {"iq4_nl", {u4}, [](Fields f) { return Affine{nonlinear(f[0])}; }, -127, 113},
      {"iq4_xs", {u4, i8},
       [](Fields f) { return Affine{nonlinear(f[0]), 0, real(f[1])}; }, -127, 113},
      {"mxfp4", {u4, u8}, microscaled, -12, 12},
  };
  // clang-format on
  return table;
}

int Encoding::level_bits() const {
  int bits = 0;
  for (const Field& field : std::span(fields).first(level_fields)) bits += field.bits;
  return bits;
}

const Encoding& encoding_named(std::string_view name) {
  const auto found = std::ranges::find(all_encodings(), name, &Encoding::name);
  ensure(found != all_encodings().end(), "an encoding is not in the table");
  return *found;
}

std::vector<std::string> requestable_encodings() {
  std::vector<std::string> names;
  for (const Encoding& encoding : all_encodings()) {
    if (encoding.rounding) names.emplace_back(encoding.name);
  }
  return names;
}

const Encoding& requested_encoding(std::string_view name) {
  const std::vector<std::string> choices = requestable_encodings();
  if (std::ranges::count(choices, name) > 0) return encoding_named(name);
  throw InvalidInput(
      fmt::format("cannot store weights as {}; choose one of {}", quote(name), join(choices)));
}

Expr pack_entries(const Field& field, const std::function<Expr(int)>& entry) {
  if (entries_per_element(field) == 1) return entry(0);
  Expr element = integer(Int32, 0);
  for (int place = 0; place < entries_per_element(field); ++place)
    element = element | (cast(Int32, entry(place)) & ((1 << field.bits) - 1)) << place * field.bits;
  return cast(field.type, element);
}

Expr unpack_entry(const Field& field, const Expr& element, const Expr& place) {
  if (entries_per_element(field) == 1) return element;
  // Vectors have no shifts of bytes, and the entry is about to be widened anyway.
  const Expr word = cast(Int32, element);
  const Expr below = cast(Int32, place * field.bits);
  if (!is_signed(field.type)) return word >> below & ((1 << field.bits) - 1);
  return word << (32 - field.bits - below) >> (32 - field.bits);
}

Tensor pack_rows(const Field& field, const Tensor& entries) {
  const int count = entries_per_element(field);
  Shape shape = entries.shape();
  const Expr length = std::exchange(shape.back(), ceil_div(shape.back(), count));
  const auto element = [&](const Indices& i) {
    return pack_entries(field, [&](int place) {
      Indices at = i;
      at.back() = at.back() * count + place;
      return select(at.back() < length, entries(at), 0);
    });
  };
  return te::compute(shape, element, "bits");
}

Expr unpack_row(const Field& field, const Tensor& packed, Indices at) {
  const int count = entries_per_element(field);
  const Expr position = std::exchange(at.back(), at.back() / count);
  return cast(field.type, unpack_entry(field, packed(at), position % count));
}

}  // namespace tw
