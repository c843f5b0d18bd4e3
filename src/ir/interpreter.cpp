#include "ir/interpreter.h"

#include <fmt/format.h>

#include <array>
#include <cstring>

#include "ir/index_check.h"
#include "ir/scalar.h"
#include "support/check.h"

namespace tw {

void Interpreter::bind(const Expr& variable, Scalar value) { variables_[variable->id] = value; }

void Interpreter::bind(const Tensor& tensor, Array array) {
  ensure(array.dtype() == tensor.dtype() && array.shape().size() == tensor.shape().size(),
         "an array does not suit its tensor");
  arrays_[tensor->id] = std::move(array);
}

Array Interpreter::allocate(const Tensor& tensor) {
  std::vector<std::int64_t> shape;
  for (const Expr& extent : tensor.shape()) shape.push_back(evaluate(extent).integer);
  Array array(tensor.dtype(), shape);
  std::memset(array.data(), 0, array.bytes());
  bind(tensor, array);
  return array;
}

Scalar Interpreter::evaluate(const Expr& expr) {
  ++moment_;
  return value_of(expr);
}

Scalar Interpreter::value_of(const Expr& expr) {
  if (expr->kind == Kind::Const) return expr->value;
  if (expr->depth < 4) return compute(expr);
  Remembered& entry = remembered_[expr];
  if (entry.moment != moment_) entry = {moment_, compute(expr)};
  return entry.value;
}

Scalar Interpreter::compute(const Expr& expr) {
  switch (expr->kind) {
    case Kind::Var: {
      const auto found = variables_.find(expr->id);
      if (found == variables_.end()) internal_error(expr->name + " has no value");
      return found->second;
    }
    case Kind::Load: return read_scalar(expr.dtype(), locate(expr->tensor, expr->args), 0);
    case Kind::Select: return value_of(expr->args[value_of(expr->args[0]).integer != 0 ? 1 : 2]);
    case Kind::Require: {
      if (value_of(expr->args[0]).integer != 0) return value_of(expr->args[1]);
      std::string message = fault_message(expr, "\x01");
      for (const Expr& value : reported_values(expr))
        message.replace(message.find('\x01'), 1, std::to_string(value_of(value).integer));
      throw InvalidInput(message);
    }
    default: break;
  }
  std::array<Scalar, 2> operands;
  ensure(!expr->args.empty() && expr->args.size() <= operands.size(), "cannot interpret a call");
  for (std::size_t i = 0; i < expr->args.size(); ++i) operands[i] = value_of(expr->args[i]);
  return apply_operation(*expr.operator->(), operands);
}

std::byte* Interpreter::locate(const Tensor& tensor, const Indices& indices) {
  const auto found = arrays_.find(tensor->id);
  if (found == arrays_.end()) internal_error(tensor.name() + " has no memory");
  const Array& array = found->second;
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    const std::int64_t index = value_of(indices[axis]).integer;
    if (index < 0 || index >= array.shape()[axis]) {
      internal_error(fmt::format("index {} is outside axis {} of {}, whose size is {}", index, axis,
                                 tensor.name(), array.shape()[axis]));
    }
    position = position * array.shape()[axis] + index;
  }
  return array.data() + position * size_of(array.dtype());
}

void Interpreter::run(const Stmt& stmt) {
  switch (stmt->kind) {
    case StmtKind::Block:
      for (const Stmt& child : stmt->body) run(child);
      return;
    case StmtKind::For:
      for (std::int64_t i = 0, extent = evaluate(stmt->value).integer; i < extent; ++i) {
        bind(stmt->variable, {.integer = i});
        run(stmt->body[0]);
      }
      return;
    case StmtKind::While:
      while (evaluate(stmt->value).integer != 0) run(stmt->body[0]);
      return;
    case StmtKind::If: return run(stmt->body[evaluate(stmt->value).integer != 0 ? 0 : 1]);
    case StmtKind::Let: bind(stmt->variable, evaluate(stmt->value)); return run(stmt->body[0]);
    case StmtKind::Allocate: allocate(stmt->tensor); return run(stmt->body[0]);
    case StmtKind::Store: {
      const Scalar value = evaluate(stmt->value);
      return write_scalar(stmt->tensor.dtype(), locate(stmt->tensor, stmt->indices), 0, value);
    }
    case StmtKind::Prefetch: return;
    default: internal_error("cannot interpret the entry function");
  }
}

}  // namespace tw
