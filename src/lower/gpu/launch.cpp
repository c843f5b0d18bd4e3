#include "lower/gpu/launch.h"

#include <algorithm>

#include "ir/scalar.h"
#include "runtime/abi.h"

namespace tw::gpu {

Facts Launch::facts() const {
  Facts known;
  known.assume(given);
  for (int axis = 0; axis < 3; ++axis) known.enter_loop(block[axis], grid[axis]);
  known.enter_loop(thread, threads);
  return known;
}

std::int64_t Launch::shared_bytes() const {
  std::int64_t total = 0;
  for (const Tensor& tensor : shared) {
    const std::int64_t bytes = *as_integer(tensor.shape()[0]) * size_of(tensor.dtype());
    total += ceil_div(bytes, abi::device_alignment) * abi::device_alignment;
  }
  return total;
}

std::string to_string(const Launch& launch) {
  Function whole = launch.function;
  whole.body = for_loop(launch.thread, launch.threads, whole.body, LoopKind::ThreadX);
  for (const Tensor& tensor : launch.shared) whole.body = allocate(tensor, whole.body);
  for (int axis = 0; axis < 3; ++axis) {
    if (axis > 0 && is_constant(launch.grid[axis], 1)) continue;
    whole.body = for_loop(launch.block[axis], launch.grid[axis], whole.body,
                          bound_kind(static_cast<GpuAxis>(axis)));
  }
  return to_string(whole);
}

Stmt barrier(bool global) {
  return evaluate(call(DType::Int32, global ? "global_barrier" : "barrier", {}));
}

bool is_barrier(const Stmt& stmt) {
  return stmt->kind == StmtKind::Evaluate && stmt->value->kind == Kind::Call &&
         stmt->value->name.ends_with("barrier");
}

bool has_loop(const Stmt& stmt, bool (*is_wanted)(LoopKind)) {
  return (stmt->kind == StmtKind::For && is_wanted(stmt->loop)) ||
         std::ranges::any_of(stmt->body,
                             [&](const Stmt& child) { return has_loop(child, is_wanted); });
}

Facts facts_inside(const Stmt& stmt, std::size_t child, Facts facts) {
  if (stmt->kind == StmtKind::For) facts.enter_loop(stmt->variable, stmt->value);
  if (stmt->kind == StmtKind::If) facts.assume(stmt->value, child == 0);
  return facts;
}

Stmt redirect(const Stmt& stmt, const Tensor& from, const Tensor& to,
              const std::function<Indices(Indices)>& place) {
  const ExprFunction on_node = [&](const Expr& expr) {
    if (!expr->tensor.defined() || !same(expr->tensor, from)) return expr;
    if (expr->kind == Kind::Address) return address_of(to, place(expr->args));
    ExprNode node = *to(place(expr->args)).operator->();
    node.in_bounds = expr->in_bounds;
    return make_expr(std::move(node));
  };
  const Stmt result = map_children(
      stmt, [&](const Expr& expr) { return transform(expr, on_node); },
      [&](const Stmt& child) { return redirect(child, from, to, place); });
  if (stmt->kind != StmtKind::Store || !same(stmt->tensor, from)) return result;
  return store(to, place(result->indices), result->value);
}

}  // namespace tw::gpu
