#include "lower/blocked_sum.h"

#include <algorithm>

#include "te/long_sums.h"

namespace tw {
namespace {

/// A longer loop is cut even if the schedule asks to unroll it.
constexpr std::int64_t max_unrolled = 64;

Stmt assign(const Expr& element, const Expr& value) {
  return store(element->tensor, element->args, value);
}

/// An array that a real loop indexes stays in memory, and leaves the registers to the totals. But a
/// GPU's threads get arrays of their own only where the indices are constant.
Stmt rolled(const Stmt& stmt) {
  if (is_thread(stmt->loop)) return stmt;
  const Stmt result = map_children(stmt, {}, rolled);
  if (stmt->loop != LoopKind::Unrolled) return result;
  return for_loop(result->variable, result->value, result->body[0]);
}

}  // namespace

BlockedSum::BlockedSum(Expr is_long, Expr total, const MakeArray& make_array)
    : is_long_(std::move(is_long)),
      total_(std::move(total)),
      kept_(make_array(total_->tensor.name() + "_kept", DType::Float32)),
      before_(make_array(total_->tensor.name() + "_before", DType::Float32)),
      passed_(make_array(total_->tensor.name() + "_passed", DType::Float32)) {}

/// Only the moves from and to the totals are unrolled with them, which keeps a tile's code short.
Stmt BlockedSum::carry(const Expr& is_first, const Expr& is_last, const ForEach& for_each) const {
  const Expr left = te::left_after_carry(passed_, before_, kept_);
  const Stmt add =
      block({assign(before_, select(is_first, 0, kept_)), assign(kept_, before_ + passed_),
             assign(passed_, select(is_last, kept_, left))});
  return block({for_each(assign(passed_, cast(passed_.dtype(), total_))), rolled(for_each(add)),
                for_each(assign(total_, cast(total_.dtype(), passed_)))});
}

Stmt BlockedSum::divide(const Stmt& loop, const Expr& earlier, const Facts& facts,
                        const ForEach& for_each) {
  // Each lane and each thread has a total of its own.
  if (is_divided_ || loop->loop == LoopKind::Vectorized || is_thread(loop->loop)) return loop;
  const Expr& extent = loop->value;
  const std::int64_t steps =
      std::max<std::int64_t>(te::block_terms(total_.dtype()) / terms_inside_, 1);
  const std::int64_t most = facts.upper_bound(extent).value_or(Range::unbounded);
  if (most <= steps || (loop->loop == LoopKind::Unrolled && most <= max_unrolled)) {
    terms_inside_ =
        std::min(terms_inside_ * std::max<std::int64_t>(most, 1), te::block_terms(total_.dtype()));
    return loop;
  }
  is_divided_ = true;
  const Expr piece = size_variable(loop->variable->name + "_block");
  const Expr step = size_variable(loop->variable->name);
  const Expr size = min(extent - piece * steps, steps);
  const Stmt body = substitute(loop->body[0], {{loop->variable, piece * steps + step}});
  const Expr pieces = ceil_div(extent, steps);
  is_complete_ = !earlier.defined();
  // An inner loop may be short, and then it takes several runs of it to fill a block.
  const Stmt end = is_complete_ ? carry(piece == 0, piece == pieces - 1, for_each)
                                : if_then(earlier * extent % steps + size >= steps,
                                          carry(false, false, for_each));
  return for_loop(piece, pieces, block({for_loop(step, size, body), if_then(is_long_, end)}));
}

Stmt BlockedSum::complete(const Stmt& loops, const ForEach& for_each) const {
  if (!is_divided_ || is_complete_) return loops;
  const Expr whole = cast(total_.dtype(), kept_ + cast(kept_.dtype(), total_));
  return block({if_then(is_long_, rolled(for_each(assign(kept_, 0)))), loops,
                if_then(is_long_, for_each(assign(total_, whole)))});
}

Stmt BlockedSum::around(const Stmt& body) const {
  if (!is_divided_) return body;
  return allocate(kept_->tensor, allocate(before_->tensor, allocate(passed_->tensor, body)));
}

}  // namespace tw
