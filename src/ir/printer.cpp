#include "ir/printer.h"

#include <fmt/format.h>

#include <array>

namespace tw {
namespace {

constexpr int atomic_precedence = 9;
constexpr int shared_depth = 5;  // Shallower parts read better repeated.

struct Infix {
  std::string_view symbol;
  int precedence = atomic_precedence;
};

Infix infix(Kind kind) {
  switch (kind) {
    case Kind::Mul: return {"*", 5};
    case Kind::Div: return {"/", 5};
    case Kind::Mod: return {"%", 5};
    case Kind::Add: return {"+", 4};
    case Kind::Sub: return {"-", 4};
    case Kind::Shl: return {"<<", 3};
    case Kind::Shr: return {">>", 3};
    case Kind::Eq: return {"==", 2};
    case Kind::Ne: return {"!=", 2};
    case Kind::Lt: return {"<", 2};
    case Kind::Le: return {"<=", 2};
    case Kind::And: return {"&", 1};
    case Kind::Or: return {"|", 0};
    case Kind::Xor: return {"^", 0};
    default: return {};
  }
}

std::string constant_text(const Expr& expr) {
  const Scalar value = expr->value;
  switch (expr.dtype()) {
    case DType::Bool: return value.integer != 0 ? "true" : "false";
    case DType::Int64: return std::to_string(value.integer);
    case DType::Float32: return fmt::format("{}f", static_cast<float>(value.real));
    default:
      if (is_float(expr.dtype()))
        return fmt::format("{}({})", dtype_name(expr.dtype()), value.real);
      return fmt::format("{}({})", dtype_name(expr.dtype()), value.integer);
  }
}

std::string callee(const Expr& expr) {
  switch (expr->kind) {
    case Kind::Cast: return std::string(dtype_name(expr.dtype()));
    case Kind::Bitcast: return fmt::format("bitcast<{}>", dtype_name(expr.dtype()));
    case Kind::Min: return "min";
    case Kind::Max: return "max";
    case Kind::Not: return "not";
    case Kind::Select: return "select";
    case Kind::Math:
      return expr->function == Math::Dot ? expr->name : std::string(math_name(expr->function));
    case Kind::Reduce: return "reduce";
    case Kind::Require: return fmt::format("require<{:?}>", expr->name);
    default: return expr->name;
  }
}

}  // namespace

const std::string& Printer::name(std::uint64_t id, const std::string& wanted) {
  const auto [entry, fresh] = names_.try_emplace(id, anonymous_ ? "v" : wanted);
  if (fresh) {
    if (const int earlier = taken_[entry->second]++) entry->second += fmt::format("'{}", earlier);
  }
  return entry->second;
}

std::string Printer::declare(const Tensor& tensor) {
  const std::string label = name(tensor);
  return fmt::format("{}: {}[{}]", label, dtype_name(tensor.dtype()), print(tensor.shape()));
}

std::string Printer::print(const Expr& expr) {
  readers_.clear();
  labels_.clear();
  visit(expr, [&](const Expr& parent) {
    for (const Expr& arg : parent->args) ++readers_[arg];
  });
  return operand(expr, 0);
}

std::string Printer::print(std::span<const Expr> exprs) {
  std::string text;
  for (const Expr& expr : exprs) text += (text.empty() ? "" : ", ") + print(expr);
  return text;
}

std::string Printer::operands(std::span<const Expr> exprs) {
  std::string text;
  for (const Expr& expr : exprs) text += (text.empty() ? "" : ", ") + operand(expr, 0);
  return text;
}

std::string Printer::operand(const Expr& expr, int context) {
  if (expr->depth >= shared_depth && readers_[expr] > 1) {
    const auto [entry, fresh] = labels_.try_emplace(expr, labels_.size() + 1);
    const int label = entry->second;
    return fresh ? fmt::format("(%{} = {})", label, node(expr)) : fmt::format("%{}", label);
  }
  return infix(expr->kind).precedence < context ? "(" + node(expr) + ")" : node(expr);
}

std::string Printer::node(const Expr& expr) {
  if (const Infix op = infix(expr->kind); !op.symbol.empty()) {
    const std::string left = operand(expr->args[0], op.precedence);
    return fmt::format("{} {} {}", left, op.symbol, operand(expr->args[1], op.precedence + 1));
  }
  if (expr->kind == Kind::Const) return constant_text(expr);
  if (expr->kind == Kind::Var) return name(expr->id, expr->name);
  if (expr->kind == Kind::Text) return fmt::format("{:?}", expr->name);
  if (expr->kind == Kind::Require)
    return fmt::format("{}({})", callee(expr), operands(std::span(expr->args).first(2)));
  if (!expr->tensor.defined()) return fmt::format("{}({})", callee(expr), operands(expr->args));
  const std::string tensor = (expr->kind == Kind::Address ? "&" : "") + name(expr->tensor);
  return fmt::format("{}[{}]", tensor, operands(expr->args));
}

std::string Printer::print(const Stmt& stmt, int indent) {
  const std::string margin(2L * indent, ' ');
  std::string subject;
  if (stmt->variable.defined()) subject = print(stmt->variable);
  if (stmt->kind == StmtKind::Allocate) subject = declare(stmt->tensor);
  if (stmt->kind == StmtKind::Store || stmt->kind == StmtKind::Prefetch) {
    subject = print(stmt->tensor(stmt->indices));
  }
  const std::string value = stmt->value.defined() ? print(stmt->value) : "";
  const auto line = [&](const std::string& text) { return margin + text + "\n"; };
  const auto nest = [&](const std::string& head, int child) {
    return line(head + ":") + print(stmt->body[child], indent + 1);
  };
  switch (stmt->kind) {
    case StmtKind::For: {
      const std::string word = loop_words(stmt->loop);
      return nest(fmt::format("{} {} in range({})", word, subject, value), 0);
    }
    case StmtKind::While: return nest("while " + value, 0);
    case StmtKind::If: {
      const std::string then = nest("if " + value, 0);
      return is_empty(stmt->body[1]) ? then : then + nest("else", 1);
    }
    case StmtKind::Let:
      return line("let " + subject + " = " + value) + print(stmt->body[0], indent);
    case StmtKind::Allocate:
      return line("allocate " + subject + (value.empty() ? "" : " at " + value)) +
             print(stmt->body[0], indent);
    case StmtKind::Store: return line(subject + " = " + value);
    case StmtKind::Prefetch: return line("prefetch " + subject);
    case StmtKind::Evaluate: return line(value);
    case StmtKind::Return: return line("return " + value);
    case StmtKind::Block: break;
  }
  std::string text;
  for (const Stmt& child : stmt->body) text += print(child, indent);
  return text;
}

std::string to_string(const Expr& expr) { return Printer().print(expr); }
std::string to_string(std::span<const Expr> shape) { return "[" + Printer().print(shape) + "]"; }
std::string loop_kind_name(LoopKind kind) {
  static constexpr std::array names{
      "",           "unrolled",   "vectorized",  "parallel",    "independent", "blockIdx.x",
      "blockIdx.y", "blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"};
  return names[static_cast<int>(kind)];
}

std::string to_string(const Stmt& stmt) { return Printer().print(stmt); }

std::string to_string(const Function& function) {
  Printer printer;
  std::vector<std::string> parameters;
  for (const Tensor& tensor : function.tensors) parameters.push_back(printer.declare(tensor));
  for (const Expr& scalar : function.scalars) parameters.push_back(printer.print(scalar));
  return fmt::format("function {}({}):\n{}", function.name, fmt::join(parameters, ", "),
                     printer.print(function.body, 1));
}

}  // namespace tw
