#include "codegen/gpu/operations.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cmath>

#include "codegen/rounding.h"
#include "support/check.h"

namespace tw::gpu {
namespace {

using enum Code::Binding;

/// One short of the limit, so that a loop's counter can pass its last value.
constexpr std::int64_t max_narrow = std::numeric_limits<std::int32_t>::max() - 1;

Code converted(const std::string& type, const Code& x) {
  return {fmt::format("({}){}", type, x.within(Prefix)), Prefix};
}

Code infix(const Code& x, std::string_view symbol, const Code& y, Code::Binding binding = Loose) {
  // Compilers warn of a bare sum in a shift or a bitwise operation.
  const bool on_bits = symbol == "<<" || symbol == ">>" || symbol.find_first_of("&|^") == 0;
  const Code::Binding left = on_bits ? Prefix : binding == Loose ? Sum : binding;
  const Code::Binding right = binding == Loose ? left : binding == Sum ? Product : Prefix;
  return {fmt::format("{} {} {}", x.within(left), symbol, y.within(right)), binding};
}

/// Operand number n stands at each "{n}" of `pattern`.
Code formula(std::string_view pattern, const Code& x, const Code& y, const std::string& type = "") {
  return {fmt::format(fmt::runtime(pattern), x.within(Prefix), y.within(Prefix), type), Loose};
}

Code arithmetic(Kind kind, const Code& x, const Code& y) {
  if (kind == Kind::Add || kind == Kind::Sub)
    return infix(x, kind == Kind::Add ? "+" : "-", y, Sum);
  return infix(x, kind == Kind::Mul ? "*" : kind == Kind::Div ? "/" : "%", y, Product);
}

std::string unsigned_word(DType type) { return size_of(type) == 8 ? "ulong" : "uint"; }

Code wrapping(Kind kind, DType type, const Code& x, const Code& y) {
  const std::string word = unsigned_word(type);
  return converted(c_type(type), arithmetic(kind, converted(word, x), converted(word, y)));
}

bool is_nonnegative(const Expr& expr, const Facts& facts) {
  return !is_signed(expr.dtype()) || as_integer(expr) >= 0 ||
         (is_index(expr) && facts.is_nonnegative(Polynomial(expr)));
}

/// Whether C's own division, or a shift, rounds as the IR does.
bool is_plain_division(const Expr& expr, const Facts& facts) {
  const Expr& divisor = expr->args[1];
  const auto known = as_integer(divisor);
  if (known > 0 && std::has_single_bit(static_cast<std::uint64_t>(*known))) return true;
  const bool positive = known > 0 || (is_index(divisor) && facts.range(divisor).min > 0);
  return positive && is_nonnegative(expr->args[0], facts);
}

Code division(const Expr& expr, const Code& x, const Code& y, const Facts& facts) {
  const DType type = expr.dtype();
  const auto known = as_integer(expr->args[1]);
  if (known > 0 && std::has_single_bit(static_cast<std::uint64_t>(*known))) {
    const int shift = std::countr_zero(static_cast<std::uint64_t>(*known));
    if (expr->kind == Kind::Mod) return infix(x, "&", c_constant(integer(type, *known - 1)));
    if (shift < 31 || !x.narrow) return infix(x, ">>", {std::to_string(shift)});
    return infix(converted("long", x), ">>", {std::to_string(shift)});
  }
  if (is_plain_division(expr, facts)) return arithmetic(expr->kind, x, y);
  std::string_view pattern =
      "{1} == 0 ? 0 : {1} == -1 ? ({2})(0 - (ulong){0}) : "
      "{0} / {1} - ({0} % {1} != 0 && ({0} ^ {1}) < 0)";
  if (known > 0) {
    pattern = "{0} < 0 ? ~(~{0} / {1}) : {0} / {1}";
  } else if (is_nonnegative(expr->args[0], facts) && is_nonnegative(expr->args[1], facts)) {
    if (expr->kind == Kind::Mod) return formula("{1} == 0 ? {0} : {0} % {1}", x, y);
    pattern = "{1} == 0 ? 0 : {0} / {1}";
  }
  const Code quotient = formula(pattern, x, y, c_type(type));
  if (expr->kind == Kind::Div) return quotient;
  return wrapping(Kind::Sub, type, x, wrapping(Kind::Mul, type, quotient, y));
}

Code shift(const Expr& expr, const Code& x, const Code& amount) {
  const DType type = expr.dtype();
  const int bits = 8 * size_of(type);
  const bool left = expr->kind == Kind::Shl;
  const Code value = converted(left ? unsigned_word(type) : c_type(type), x);
  const Code moved = infix(value, left ? "<<" : ">>", amount);
  if (const auto known = as_integer(expr->args[1]); known >= 0 && known < bits) return moved;
  const std::string beyond =
      !left && is_signed(type) ? fmt::format("{} >> {}", value.text, bits - 1) : "0";
  return {fmt::format("(ulong){} < {} ? {} : {}", amount.text, bits, moved.text, beyond), Loose};
}

/// Gives whichever integer type C does; the caller converts it.
Code on_integers(const Expr& expr, const Code& x, const Code& y, const Facts& facts) {
  switch (expr->kind) {
    case Kind::Div:
    case Kind::Mod: return division(expr, x, y, facts);
    case Kind::And: return infix(x, "&", y);
    case Kind::Or: return infix(x, "|", y);
    case Kind::Xor: return infix(x, "^", y);
    case Kind::Shl:
    case Kind::Shr: return shift(expr, x, y);
    default: return wrapping(expr->kind, expr.dtype(), x, y);
  }
}

/// An index never overflows, so it is computed in 32 bits wherever its range allows.
Code on_indices(const Expr& expr, const Code& x, const Code& y, const Facts& facts) {
  const bool divides = expr->kind >= Kind::Div;
  const bool narrow = x.narrow && y.narrow && is_narrow(expr, facts);
  const Code left = x.narrow && !narrow && (y.narrow || divides) ? converted("long", x) : x;
  Code result = divides ? division(expr, left, y, facts) : arithmetic(expr->kind, left, y);
  result.narrow = narrow;
  return result;
}

Code extreme(const Expr& expr, const Code& x, const Code& y) {
  const std::string beyond = expr->kind == Kind::Max ? "{0} > {1}" : "{0} < {1}";
  const auto is_number = [&](int i) {
    return !is_float(expr.dtype()) || !std::isnan(as_number(expr->args[i]).value_or(NAN));
  };
  Code result = is_number(0)   ? formula(beyond + " ? {0} : {1}", x, y)
                : is_number(1) ? formula(beyond + " ? {0} : {1}", y, x)
                               : formula(beyond + " || {0} != {0} ? {0} : {1}", x, y);
  result.narrow = x.narrow && y.narrow;
  return result;
}

Code conversion(DType from, DType to, const Code& x) {
  if (to == DType::Bool) return infix(x, "!=", {"0"});
  // Lowering leaves these only where there are instructions for them.
  if (is_half(from)) return {fmt::format("widen_{}({})", dtype_name(from), x.text), Prefix};
  if (is_half(to)) return {fmt::format("round_to_{}({})", dtype_name(to), x.text), Prefix};
  // A negative float wraps into a small unsigned type, as it does on a CPU.
  if (is_float(from) && !is_float(to) && size_of(to) < 8 && to != DType::Int32) {
    return converted(c_type(to), converted(to == DType::UInt32 ? "long" : "int", x));
  }
  if (to != DType::Int64 || is_float(from) || size_of(from) == 8 || from == DType::UInt32) {
    return converted(c_type(to), x);
  }
  Code result = converted("int", x);
  result.narrow = true;
  return result;
}

Code reinterpretation(DType from, DType to, const Code& x) {
  if (size_of(to) < 4 || (!is_float(from) && !is_float(to))) {
    return to == DType::Bool ? infix(x, "!=", {"0"}) : converted(c_type(to), x);
  }
  if (is_float(to)) {
    return {fmt::format("as_{}({})", c_type(to), converted(unsigned_word(to), x).text), Prefix};
  }
  return converted(c_type(to), {fmt::format("as_{}({})", unsigned_word(to), x.text)});
}

Code function_call(const Expr& expr, std::span<const Code> operands, DeviceKind dialect) {
  if (expr->function == Math::ScaleByFraction) {
    return converted("int",
                     formula("((long){0} * {1} + (1 << 30)) >> 31", operands[0], operands[1]));
  }
  ensure(is_float(expr.dtype()), "a CPU's dot product reached a GPU");
  const bool suffix = dialect == DeviceKind::Cuda && expr.dtype() == DType::Float32;
  return {fmt::format("{}{}({}{})", math_name(expr->function), suffix ? "f" : "", operands[0].text,
                      operands.size() > 1 ? ", " + operands[1].text : ""),
          Prefix};
}

Code float_constant(DType type, double value) {
  const auto single = static_cast<float>(value);
  if (is_half(type)) return {fmt::format("(ushort){:#x}", float_to_half(type, single)), Prefix};
  const bool is_single = type == DType::Float32;
  if (!std::isfinite(value)) {
    return {is_single ? fmt::format("as_float({:#x}u)", std::bit_cast<std::uint32_t>(single))
                      : fmt::format("as_double({:#x}ul)", std::bit_cast<std::uint64_t>(value))};
  }
  std::string text = is_single ? fmt::format("{}", single) : fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  if (is_single) text += "f";
  return {std::signbit(value) ? "(" + text + ")" : text};
}

}  // namespace

std::string c_type(DType type, bool narrow) {
  static constexpr std::array names{"bool", "schar", "short",  "int",    "long",  "uchar", "ushort",
                                    "uint", "ulong", "ushort", "ushort", "float", "double"};
  return narrow ? "int" : names[static_cast<int>(type)];
}

std::string c_element_type(DType type, std::int64_t lanes) {
  if (lanes == 1) return type == DType::Bool ? "uchar" : c_type(type);
  return (type == DType::Int8 ? "char" : c_type(type)) + std::to_string(lanes);
}

bool is_narrow(const Expr& expr, const Facts& facts) {
  if (expr.dtype() != DType::Int64) return false;
  const Range range = facts.range(expr);
  return range.min >= -max_narrow && range.max <= max_narrow;
}

Code c_constant(const Expr& constant) {
  const DType type = constant.dtype();
  if (is_float(type)) return float_constant(type, constant->value.real);
  const std::int64_t value = constant->value.integer;
  if (type == DType::Bool) return {value != 0 ? "true" : "false"};
  if (type == DType::UInt32) return {fmt::format("{}u", value)};
  if (type == DType::UInt64) return {fmt::format("{}ul", static_cast<std::uint64_t>(value))};
  if (value < -max_narrow || value > max_narrow) {
    return {fmt::format("(({}){:#x}ul)", c_type(type), static_cast<std::uint64_t>(value))};
  }
  return {fmt::format(fmt::runtime(value < 0 ? "({})" : "{}"), value), Name, type == DType::Int64};
}

bool repeats_operands(const Expr& expr, const Facts& facts) {
  switch (expr->kind) {
    case Kind::Min:
    case Kind::Max: return true;
    case Kind::Shl:
    case Kind::Shr: {
      const auto amount = as_integer(expr->args[1]);
      return !(amount >= 0 && amount < 8 * size_of(expr.dtype()));
    }
    case Kind::Div:
    case Kind::Mod: return !is_float(expr.dtype()) && !is_plain_division(expr, facts);
    default: return false;
  }
}

Code c_operation(const Expr& expr, std::span<const Code> operands, const Facts& facts,
                 DeviceKind dialect) {
  const DType type = expr.dtype();
  const Code& x = operands.front();
  const Code& y = operands.back();
  switch (expr->kind) {
    case Kind::Cast: return conversion(expr->args[0].dtype(), type, x);
    case Kind::Bitcast: return reinterpretation(expr->args[0].dtype(), type, x);
    case Kind::Math: return function_call(expr, operands, dialect);
    case Kind::Min:
    case Kind::Max: return extreme(expr, x, y);
    case Kind::Eq: return infix(x, "==", y);
    case Kind::Ne: return infix(x, "!=", y);
    case Kind::Lt: return infix(x, "<", y);
    case Kind::Le: return infix(x, "<=", y);
    case Kind::Not:
      if (type == DType::Bool) return {"!" + x.within(Prefix), Prefix};
      return converted(c_type(type), {"~" + x.within(Prefix), Prefix});
    case Kind::Select:
      return {fmt::format("{} ? {} : {}", x.within(Sum), operands[1].within(Sum), y.within(Sum)),
              Loose, operands[1].narrow && y.narrow};
    default: break;
  }
  if (is_float(type) && rounds_its_operands(expr))
    return {fmt::format("subtract_{}({}, {})", c_type(type), x.text, y.text), Prefix};
  if (is_float(type)) return arithmetic(expr->kind, x, y);
  if (is_index(expr) && expr->kind <= Kind::Mod) return on_indices(expr, x, y, facts);
  const Code result = on_integers(expr, x, y, facts);
  return type == DType::Bool || expr->kind <= Kind::Mul ? result : converted(c_type(type), result);
}

}  // namespace tw::gpu
