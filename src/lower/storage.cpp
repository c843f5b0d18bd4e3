#include "lower/storage.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "ir/simplify.h"

namespace tw {
namespace {

/// Beyond any index, so that the first piece continues none.
constexpr std::int64_t nowhere = std::int64_t{1} << 55;

/// A bound above this may be far more than a symbolic axis ever has.
constexpr std::int64_t max_fixed_extent = 1 << 14;

std::optional<std::int64_t> most_elements(const Interval& interval, const Facts& facts) {
  return facts.upper_bound(simplify(interval.max - interval.min + 1));
}

/// The same for each value that a clamped start may take, which may need another bound of the end.
std::optional<std::int64_t> most_by_cases(const Expr& first, const Expr& last, const Facts& facts) {
  if (first->kind != Kind::Min && first->kind != Kind::Max)
    return most_elements({first, last}, facts);
  const auto a = most_by_cases(first->args[0], last, facts);
  const auto b = most_by_cases(first->args[1], last, facts);
  if (a && b) return first->kind == Kind::Min ? std::max(a, b) : std::min(a, b);
  return first->kind == Kind::Min ? std::nullopt : std::max(a, b);
}

/// The axis that moves most often.
int sliding_axis(const Box& piece, const Indices& between) {
  for (const Expr& variable : between | std::views::reverse) {
    for (int axis = 0; axis < std::ssize(piece); ++axis) {
      if (uses(piece[axis].min, variable) || uses(piece[axis].max, variable)) return axis;
    }
  }
  return between.empty() || piece.empty() ? none : 0;
}

}  // namespace

Storage::Storage(const Tensor& stage, const Box& kept, Box piece, const Indices& between,
                 const Facts& facts)
    : piece_(std::move(piece)), sliding_(sliding_axis(piece_, between)) {
  Shape shape = stage.shape();
  for (int axis = 0; axis < stage.rank(); ++axis) {
    origin_.push_back(kept[axis].min);
    const auto most = most_elements(kept[axis], facts);
    if (most && most < as_integer(shape[axis]).value_or(max_fixed_extent)) {
      shape[axis] = std::max<std::int64_t>(*most, 0);
    }
  }
  if (sliding_ != none) {
    previous_piece_ = make_tensor(stage.name() + "_window", DType::Int64, {stage.rank(), 2});
    const auto [first, last] = piece_[sliding_];
    const Expr& size = stage.shape()[sliding_];
    auto window = most_elements({first, last}, facts);
    // In a strip of open height, the facts do not tell that the piece lies inside the stage.
    if (window.value_or(nowhere) >= as_integer(size).value_or(max_fixed_extent))
      window = most_by_cases(first, min(last, size - 1), facts);
    const std::int64_t ring = window > 0 ? std::bit_ceil<std::uint64_t>(*window) : nowhere;
    // A vector along the last axis must not wrap.
    is_ring_ = sliding_ < stage.rank() - 1 &&
               ring < as_integer(shape[sliding_]).value_or(max_fixed_extent);
    if (is_ring_) shape[sliding_] = ring;
  }
  tensor_ = make_tensor(stage.name(), stage.dtype(), shape);
}

Expr Storage::redirect(const Expr& load) const {
  ExprNode node = *load.operator->();
  node.tensor = tensor_;
  for (int axis = 0; axis < tensor_.rank(); ++axis) {
    Expr& index = node.args[axis];
    index = is_ring_ && axis == sliding_ ? index % tensor_.shape()[axis] : index - origin_[axis];
  }
  return make_expr(std::move(node));
}

Stmt Storage::compute(const std::function<Stmt(const Box&)>& build) const {
  if (sliding_ == none) return build(piece_);
  const auto [first, last] = piece_[sliding_];
  const Expr next = previous_piece_(sliding_, 1) + 1;
  Expr continues = (previous_piece_(sliding_, 0) <= first) & (first <= next);
  std::vector<Stmt> statements;
  for (int axis = 0; axis < tensor_.rank(); ++axis) {
    const auto& [low, high] = piece_[axis];
    if (axis != sliding_) {
      continues =
          continues & (previous_piece_(axis, 0) == low) & (previous_piece_(axis, 1) == high);
    }
    statements.push_back(store(previous_piece_, {axis, 0}, low));
    statements.push_back(store(previous_piece_, {axis, 1}, high));
  }
  const Expr start = variable("first_new");
  Box fresh = piece_;
  fresh[sliding_].min = max(min(start, last + 1), first);
  statements.push_back(build(fresh));
  return let(start, select(continues, next, first), block(statements));
}

Stmt Storage::around(const Stmt& body) const {
  if (sliding_ == none) return allocate(tensor_, body);
  std::vector<Stmt> statements;
  for (int axis = 0; axis < tensor_.rank(); ++axis) {
    for (const int end : {0, 1}) statements.push_back(store(previous_piece_, {axis, end}, nowhere));
  }
  statements.push_back(body);
  return allocate(tensor_, allocate(previous_piece_, block(statements)));
}

}  // namespace tw
