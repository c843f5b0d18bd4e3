#include "ir/scalar.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "ir/words.h"
#include "support/check.h"
#include "target/multipliers.h"

namespace tw {
namespace {

using Bits = std::uint64_t;

struct MathFunction {
  std::string_view name;
  double (*unary)(double);
};

// In the order of `Math`.
constexpr std::array<MathFunction, 27> math_functions{{
    {"fabs", std::fabs},   {"floor", std::floor},    {"ceil", std::ceil},
    {"trunc", std::trunc}, {"rint", std::nearbyint}, {"sqrt", std::sqrt},
    {"exp", std::exp},     {"log", std::log},        {"tanh", std::tanh},
    {"erf", std::erf},     {"expm1", std::expm1},    {"log1p", std::log1p},
    {"sin", std::sin},     {"cos", std::cos},        {"tan", std::tan},
    {"asin", std::asin},   {"acos", std::acos},      {"atan", std::atan},
    {"sinh", std::sinh},   {"cosh", std::cosh},      {"asinh", std::asinh},
    {"acosh", std::acosh}, {"atanh", std::atanh},    {"pow", nullptr},
    {"fmod", nullptr},     {"dot", nullptr},         {"scale_by_fraction", nullptr},
}};

Scalar truth(bool value) { return {.integer = value ? 1 : 0}; }
Scalar from_bits(Bits bits) { return {.integer = static_cast<std::int64_t>(bits)}; }

template <class T>
Scalar compare(Kind kind, T a, T b) {
  if (kind == Kind::Eq) return truth(a == b);
  if (kind == Kind::Ne) return truth(a != b);
  return truth(kind == Kind::Lt ? a < b : a <= b);
}

Scalar apply_real(Kind kind, double a, double b) {
  switch (kind) {
    case Kind::Add: return {.real = a + b};
    case Kind::Sub: return {.real = a - b};
    case Kind::Mul: return {.real = a * b};
    case Kind::Div: return {.real = a / b};
    case Kind::Mod: {
      const double rest = std::fmod(a, b);
      return {.real = rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest};
    }
    case Kind::Min: return {.real = a < b || std::isnan(a) ? a : b};
    case Kind::Max: return {.real = a > b || std::isnan(a) ? a : b};
    default: return compare(kind, a, b);
  }
}

Scalar apply_integer(Kind kind, bool has_sign, std::int64_t a, std::int64_t b) {
  const Bits x = a;
  const Bits y = b;
  switch (kind) {
    case Kind::Add: return from_bits(x + y);
    case Kind::Sub: return from_bits(x - y);
    case Kind::Mul: return from_bits(x * y);
    case Kind::Div: return from_bits(has_sign ? floor_div(a, b) : y == 0 ? 0 : x / y);
    case Kind::Mod: return from_bits(has_sign ? floor_mod(a, b) : y == 0 ? x : x % y);
    case Kind::Min: return from_bits(has_sign ? std::min(a, b) : std::min(x, y));
    case Kind::Max: return from_bits(has_sign ? std::max(a, b) : std::max(x, y));
    case Kind::And: return from_bits(x & y);
    case Kind::Or: return from_bits(x | y);
    case Kind::Xor: return from_bits(x ^ y);
    case Kind::Shl: return from_bits(y < 64 ? x << y : 0);
    case Kind::Shr: return from_bits(has_sign ? a >> std::min<Bits>(y, 63) : y < 64 ? x >> y : 0);
    default: return has_sign ? compare(kind, a, b) : compare(kind, x, y);
  }
}

template <class Integer>
Scalar integer_to_float(DType to, Integer value) {
  // Going through a double would round twice.
  return {.real = to == DType::Float64 ? static_cast<double>(value) : static_cast<float>(value)};
}

Scalar convert(DType from, DType to, Scalar value) {
  if (is_float(from) == is_float(to)) return value;
  if (from == DType::UInt64) return integer_to_float(to, static_cast<Bits>(value.integer));
  if (is_float(to)) return integer_to_float(to, value.integer);
  if (to == DType::Bool) return truth(value.real != 0);
  if (value.real >= 0x1p63 && value.real < 0x1p64) return from_bits(static_cast<Bits>(value.real));
  const bool fits = value.real >= -0x1p63 && value.real < 0x1p63;
  return {.integer = fits ? static_cast<std::int64_t>(value.real) : 0};
}

Scalar apply_unrounded(const ExprNode& node, std::span<const Scalar> operands) {
  const DType type = node.args[0].dtype();
  const Scalar a = operands[0];
  switch (node.kind) {
    case Kind::Cast: return convert(type, node.dtype, a);
    case Kind::Bitcast: {
      std::array<std::byte, 8> bytes{};
      write_scalar(type, bytes.data(), 0, a);
      return read_scalar(node.dtype, bytes.data(), 0);
    }
    case Kind::Not: return {.integer = type == DType::Bool ? 1 - a.integer : ~a.integer};
    case Kind::Math:
      if (node.function == Math::Dot) {
        const Multiplier& multiplier = multiplier_named(node.name);
        return dot_meaning(multiplier, constant(type, a), constant(type, operands[1]))->value;
      }
      if (node.function == Math::ScaleByFraction)
        return {.integer = (a.integer * operands[1].integer + (1 << 30)) >> 31};
      if (node.function == Math::Pow) return {.real = std::pow(a.real, operands[1].real)};
      if (node.function == Math::Fmod) return {.real = std::fmod(a.real, operands[1].real)};
      return {.real = math_functions[static_cast<int>(node.function)].unary(a.real)};
    default:
      ensure(node.kind >= Kind::Add && node.kind <= Kind::Shr, "this node has no scalar value");
      if (is_float(type)) return apply_real(node.kind, a.real, operands[1].real);
      return apply_integer(node.kind, is_signed(type), a.integer, operands[1].integer);
  }
}

}  // namespace

std::string_view math_name(Math function) {
  return math_functions[static_cast<int>(function)].name;
}

std::int64_t floor_div(std::int64_t a, std::int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<std::int64_t>(-static_cast<Bits>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::int64_t floor_mod(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(a - static_cast<Bits>(floor_div(a, b)) * b);
}

Scalar normalize(DType type, Scalar value) {
  if (type == DType::Bool) return truth(value.integer != 0);
  if (type == DType::Float64) return {.real = value.real};
  if (is_float(type)) {
    const auto single = static_cast<float>(value.real);
    return {.real = is_half(type) ? half_to_float(type, float_to_half(type, single)) : single};
  }
  const int unused = 64 - 8 * size_of(type);
  const Bits raised = static_cast<Bits>(value.integer) << unused;
  return from_bits(is_signed(type) ? static_cast<std::int64_t>(raised) >> unused
                                   : raised >> unused);
}

Scalar apply_operation(const ExprNode& node, std::span<const Scalar> operands) {
  return normalize(node.dtype, apply_unrounded(node, operands));
}

// Every supported machine is little-endian, so an element is the low bytes of a word.

Scalar read_scalar(DType type, const std::byte* data, std::int64_t position) {
  Bits bits = 0;
  std::memcpy(&bits, data + position * size_of(type), size_of(type));
  if (is_half(type)) return {.real = half_to_float(type, bits)};
  if (type == DType::Float32)
    return {.real = std::bit_cast<float>(static_cast<std::uint32_t>(bits))};
  if (type == DType::Float64) return {.real = std::bit_cast<double>(bits)};
  return normalize(type, from_bits(bits));
}

void write_scalar(DType type, std::byte* data, std::int64_t position, Scalar value) {
  Bits bits = value.integer;
  if (is_half(type)) bits = float_to_half(type, static_cast<float>(value.real));
  if (type == DType::Float32) bits = std::bit_cast<std::uint32_t>(static_cast<float>(value.real));
  if (type == DType::Float64) bits = std::bit_cast<Bits>(value.real);
  std::memcpy(data + position * size_of(type), &bits, size_of(type));
}

}  // namespace tw
