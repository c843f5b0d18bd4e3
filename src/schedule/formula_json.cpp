#include "schedule/formula_json.h"

#include <algorithm>
#include <array>
#include <bit>

namespace tw {
namespace {

using Json = nlohmann::json;

/// In the order of `Kind`, from `Add` on.
constexpr auto operators =
    std::to_array<std::string_view>({"+", "-", "*", "/", "%", "min", "max", "==", "!=", "<",
                                     "<=", "and", "or", "xor", "not", "<<", ">>", "select"});

Expr combine(const std::string& name, const std::vector<Expr>& operands) {
  const auto take = [&](std::size_t count) {
    demand(operands.size() == count, "a factor in the trace is malformed");
  };
  for (int code = 0; code <= static_cast<int>(Math::Fmod); ++code) {
    const auto function = static_cast<Math>(code);
    if (math_name(function) != name) continue;
    take(function >= Math::Pow ? 2 : 1);
    return math(function, operands);
  }
  const auto* found = std::ranges::find(operators, name);
  demand(found != operators.end(), "a factor in the trace is malformed");
  const auto kind = static_cast<Kind>(static_cast<int>(Kind::Add) + (found - operators.begin()));
  take(kind == Kind::Not ? 1 : kind == Kind::Select ? 3 : 2);
  if (kind == Kind::Not) return operands[0].dtype() == DType::Bool ? !operands[0] : ~operands[0];
  if (kind == Kind::Select) return select(operands[0], operands[1], operands[2]);
  return binary(kind, operands[0], operands[1]);
}

}  // namespace

Json write_formula(const Expr& formula, const std::vector<Expr>& sizes) {
  if (same(formula, threads())) return Json::array({"threads"});
  if (formula->kind == Kind::Var) {
    const auto is_it = [&](const Expr& size) { return same(size, formula); };
    return Json::array({"size", std::ranges::find_if(sizes, is_it) - sizes.begin()});
  }
  const std::string_view type = dtype_name(formula.dtype());
  if (formula->kind == Kind::Cast)
    return Json::array({"cast", type, write_formula(formula->args[0], sizes)});
  if (formula->kind == Kind::Bitcast)
    return Json::array({"bitcast", type, write_formula(formula->args[0], sizes)});
  if (formula->kind == Kind::Const) {
    if (formula.dtype() == DType::Int64) return formula->value.integer;
    // A real goes by its bits, which no other JSON tool will round.
    if (!is_float(formula.dtype())) return Json::array({"cast", type, formula->value.integer});
    const auto bits = std::bit_cast<std::array<std::uint32_t, 2>>(formula->value.real);
    return Json::array({"real", type, bits[1], bits[0]});
  }
  const int code = static_cast<int>(formula->kind) - static_cast<int>(Kind::Add);
  Json result = Json::array(
      {formula->kind == Kind::Math ? math_name(formula->function) : operators.at(code)});
  for (const Expr& operand : formula->args) result.push_back(write_formula(operand, sizes));
  return result;
}

Expr read_formula(const Json& formula, const std::vector<Expr>& sizes) {
  if (!formula.is_array()) return integer(DType::Int64, read_integer<std::int64_t>(formula));
  const auto name = formula.at(0).get<std::string>();
  if (name == "threads") return threads();
  if (name == "size") {
    const int index = read_integer<int>(formula.at(1));
    demand(index >= 0 && index < std::ssize(sizes), "the trace needs a symbolic size {}", index);
    return sizes[index];
  }
  try {
    const auto type = [&] { return parse_dtype(formula.at(1).get<std::string>()); };
    if (name == "cast") return cast(type(), read_formula(formula.at(2), sizes));
    if (name == "bitcast") return bitcast(type(), read_formula(formula.at(2), sizes));
    if (name == "real") {
      const std::array bits{read_integer<std::uint32_t>(formula.at(3)),
                            read_integer<std::uint32_t>(formula.at(2))};
      return cast(type(), constant(DType::Float64, std::bit_cast<double>(bits)));
    }
    std::vector<Expr> operands;
    for (std::size_t i = 1; i < formula.size(); ++i)
      operands.push_back(read_formula(formula[i], sizes));
    return combine(name, operands);
  } catch (const Error& error) {
    throw ScheduleError(error.what());
  }
}

}  // namespace tw
