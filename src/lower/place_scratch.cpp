#include <fmt/format.h>

#include <algorithm>

#include "ir/interval.h"
#include "ir/simplify.h"
#include "lower/lower.h"
#include "target/target.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// Enough for any register tile. The caller's stack may be small.
constexpr std::int64_t max_stack_bytes = 4096;

/// Scratch memory is a shared part, followed by a part for each thread. Both are used as stacks.
class ScratchPlanner {
 public:
  explicit ScratchPlanner(const std::vector<Expr>& scalars) : scalars_(scalars) {}

  Tensor scratch = make_tensor("scratch", DType::UInt8, {0});
  Expr thread_base = size_variable("thread_base");
  Expr shared_bytes = integer(DType::Int64, 0);
  Expr thread_bytes = integer(DType::Int64, 0);

  Stmt place(const Stmt& stmt, Expr used, bool in_parallel) {
    if (stmt->kind == StmtKind::For) {
      loops_[stmt->variable] = {0, bounds_of(stmt->value - 1, loops_).max};
      if (stmt->loop == LoopKind::Parallel) used = 0;
      in_parallel = in_parallel || stmt->loop == LoopKind::Parallel;
    }
    if (stmt->kind == StmtKind::If && is_of_sizes(stmt->value)) {
      // A variant for few rows would ask for a vast amount where there are many.
      StmtNode node = *stmt;
      const Expr outside = chosen_;
      for (const int side : {0, 1}) {
        chosen_ = outside & (side == 0 ? node.value : !node.value);
        node.body[side] = place(node.body[side], used, in_parallel);
      }
      chosen_ = outside;
      return make_stmt(std::move(node));
    }
    Stmt result = stmt;
    if (stmt->kind == StmtKind::Allocate) {
      const Expr elements = largest_size(stmt->tensor, loops_, scalars_);
      const Expr bytes = elements * size_of(stmt->tensor.dtype());
      StmtNode node = *stmt;
      if (!as_integer(stmt->tensor.shape()[0]) || as_integer(bytes) > max_stack_bytes) {
        node.value = address_of(scratch, {in_parallel ? thread_base + used : used});
        used = simplify(used + ceil_div(bytes, cache_line) * cache_line);
        Expr& total = in_parallel ? thread_bytes : shared_bytes;
        total = simplify(max(total, as_integer(used) ? used : select(chosen_, used, 0)));
      }
      result = make_stmt(std::move(node));
    }
    return map_children(result, {},
                        [&](const Stmt& child) { return place(child, used, in_parallel); });
  }

 private:
  bool is_of_sizes(const Expr& condition) const {
    const auto is_scalar = [&](const Expr& variable) { return is_among(variable, scalars_); };
    return !condition->reads_memory && chosen_->depth + condition->depth < max_expr_depth / 8 &&
           std::ranges::all_of(free_names(evaluate(condition)).variables, is_scalar);
  }

  const std::vector<Expr>& scalars_;
  ExprMap<Interval> loops_;
  Expr chosen_ = true;  ///< The sizes for which the current statement runs.
};

}  // namespace

Expr largest_size(const Tensor& tensor, const ExprMap<Interval>& loops,
                  std::span<const Expr> scalars) {
  const Expr size = bounds_of(tensor.shape()[0], loops).max;
  const auto is_scalar = [&](const Expr& variable) { return is_among(variable, scalars); };
  if (!size.defined() || !std::ranges::all_of(free_names(evaluate(size)).variables, is_scalar)) {
    throw Unsupported(fmt::format("the size of {:?} depends on data", tensor.name()));
  }
  return simplify(max(size, 0));
}

Expr thread_count() { return call(DType::Int64, "context.threads", {}); }
Expr thread_index() { return call(DType::Int64, "thread", {}); }

Kernel place_scratch(Function function) {
  ScratchPlanner planner(function.scalars);
  function.body = planner.place(function.body, 0, false);
  function.tensors.push_back(planner.scratch);
  if (is_constant(planner.thread_bytes, 0)) return {std::move(function), planner.shared_bytes};
  const Expr each = planner.thread_bytes + 2 * scratch_margin;
  function.body = substitute(
      function.body,
      {{planner.thread_base, planner.shared_bytes + thread_index() * each + scratch_margin}});
  return {std::move(function), planner.shared_bytes + thread_count() * each};
}

}  // namespace tw
