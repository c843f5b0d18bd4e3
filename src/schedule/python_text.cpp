#include "schedule/python_text.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

namespace tw {
namespace {

constexpr std::size_t max_name = 32;
constexpr std::size_t max_operand = 40;
constexpr int shared_depth = 3;  // Shallower parts read better repeated.
constexpr int comparison = 1, unary = 8, atom = 9;

struct Operator {
  std::string_view symbol;
  int precedence = atom;
};

Operator operator_of(const Expr& expr) {
  switch (expr->kind) {
    case Kind::Eq: return {"==", comparison};
    case Kind::Ne: return {"!=", comparison};
    case Kind::Lt: return {"<", comparison};
    case Kind::Le: return {"<=", comparison};
    case Kind::Or: return {"|", 2};
    case Kind::Xor: return {"^", 3};
    case Kind::And: return {"&", 4};
    case Kind::Shl: return {"<<", 5};
    case Kind::Shr: return {">>", 5};
    case Kind::Add: return {"+", 6};
    case Kind::Sub: return {"-", 6};
    case Kind::Mul: return {"*", 7};
    case Kind::Div: return {is_float(expr.dtype()) ? "/" : "//", 7};
    case Kind::Mod: return {"%", 7};
    case Kind::Not: return {"~", unary};
    default: return {};
  }
}

std::string_view function_of(const Expr& expr) {
  switch (expr->kind) {
    case Kind::Cast: return "cast";
    case Kind::Bitcast: return "bitcast";
    case Kind::Min: return "minimum";
    case Kind::Max: return "maximum";
    case Kind::Select: return "select";
    default: break;
  }
  if (expr->function == Math::Abs) return "abs";
  return expr->function == Math::Round ? "round" : math_name(expr->function);
}

std::string type_of(const Expr& expr) { return fmt::format("\"{}\"", dtype_name(expr.dtype())); }

std::string number_of(const Expr& constant) {
  const Scalar value = constant->value;
  if (constant.dtype() == DType::Bool) return value.integer != 0 ? "True" : "False";
  if (!is_float(constant.dtype())) return std::to_string(value.integer);
  if (!std::isfinite(value.real)) return fmt::format("float(\"{}\")", value.real);
  const std::string digits = fmt::format("{}", value.real);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

}  // namespace

// Python's keywords, and the names that the printed module has for itself.
// clang-format off
PythonNames::PythonNames()
    : taken_{"False", "None", "True", "and", "as", "assert", "async", "await", "break", "class",
             "continue", "def", "del", "elif", "else", "except", "finally", "for", "from", "global",
             "if", "import", "in", "is", "lambda", "nonlocal", "not", "or", "pass", "raise",
             "return", "try", "while", "with", "yield",
             "float", "inputs", "outputs", "s", "te", "tw"} {}
// clang-format on

std::string PythonNames::fresh(std::string_view wanted, std::string_view role) {
  std::string stem;
  for (const char c : wanted.substr(0, max_name)) {
    if (is_letter(c) || (c >= '0' && c <= '9')) {
      stem += c;
    } else if (!stem.empty() && stem.back() != '_') {
      stem += '_';
    }
  }
  if (stem.ends_with('_')) stem.pop_back();
  if (stem.empty() || !is_letter(stem[0]) || stem.starts_with("variant"))
    stem = std::string(role) + stem;
  std::string name = stem;
  while (!taken_.insert(name).second) name = fmt::format("{}_{}", stem, ++counts_[stem] + 1);
  return name;
}

PythonFormulas::PythonFormulas(std::span<const Expr> formulas, NameSymbol name_symbol,
                               Assign assign)
    : name_symbol_(std::move(name_symbol)), assign_(std::move(assign)) {
  const std::function<void(const Expr&)> read = [&](const Expr& expr) {
    if (++readers_[expr] > 1) return;
    for (const Expr& arg : expr->args) read(arg);
  };
  for (const Expr& formula : formulas) read(formula);
}

std::string PythonFormulas::operand(const Expr& expr, int context) {
  if (const auto known = variables_.find(expr); known != variables_.end()) return known->second;
  const std::string text = node(expr);
  if (expr->depth > 1 &&
      (text.size() > max_operand || (expr->depth >= shared_depth && readers_[expr] > 1))) {
    return variables_[expr] = assign_(text);
  }
  return operator_of(expr).precedence < context ? "(" + text + ")" : text;
}

std::string PythonFormulas::node(const Expr& expr) {
  const std::vector<Expr>& args = expr->args;
  if (expr->kind == Kind::Var) return name_symbol_(expr);
  if (expr->kind == Kind::Const) {
    const bool is_plain = expr.dtype() == DType::Int64 || expr.dtype() == DType::Bool;
    return is_plain ? number_of(expr) : typed_constant(expr);
  }
  if (expr->kind == Kind::Not) return "~" + operand(args[0], unary);
  if (const auto [symbol, precedence] = operator_of(expr); !symbol.empty()) {
    // Python would swap the sides of `1 == n`, and would chain two comparisons.
    const bool swaps =
        (expr->kind == Kind::Eq || expr->kind == Kind::Ne) && args[0]->kind == Kind::Const;
    const std::string left =
        swaps ? typed_constant(args[0]) : operand(args[0], std::max(precedence, comparison + 1));
    return fmt::format("{} {} {}", left, symbol, operand(args[1], precedence + 1));
  }
  const bool converts = expr->kind == Kind::Cast || expr->kind == Kind::Bitcast;
  return call(function_of(expr), args, converts ? type_of(expr) : "");
}

std::string PythonFormulas::call(std::string_view function, std::span<const Expr> operands,
                                 std::string more) {
  uses_te_ = true;
  std::vector<std::string> texts;
  for (const Expr& expr : operands) texts.push_back(operand(expr, 0));
  if (!more.empty()) texts.push_back(std::move(more));
  return fmt::format("te.{}({})", function, fmt::join(texts, ", "));
}

std::string PythonFormulas::typed_constant(const Expr& constant) {
  return call("const", {}, number_of(constant) + ", " + type_of(constant));
}

}  // namespace tw
