#include "graph/encoding.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "support/check.h"
#include "support/text.h"
#include "tilewright/te.h"

namespace tw {
namespace {

using enum DType;
using Fields = std::span<const Expr>;

Expr widened(Fields f) { return cast(Float32, f[0]); }
Expr less_zero_point(Fields f) { return cast(Float32, cast(Int32, f[0]) - cast(Int32, f[1])); }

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
  static const std::vector<Encoding> table{
      {"float16", {{Float16, 16}}, widened, to_float16},
      {"bfloat16", {{BFloat16, 16}}, widened},
      {"int16", {{Int16, 16}, {Int16, 16}}, less_zero_point},
      {"uint16", {{UInt16, 16}, {UInt16, 16}}, less_zero_point},
      {"int8", {{Int8, 8}, {Int8, 8}}, less_zero_point, to_int8},
      {"uint8", {{UInt8, 8}, {UInt8, 8}}, less_zero_point},
      {"int4", {{Int8, 4}, {Int8, 4}}, less_zero_point, to_int4},
      {"uint4", {{UInt8, 4}, {UInt8, 4}}, less_zero_point},
  };
  return table;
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
