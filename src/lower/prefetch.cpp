#include "lower/prefetch.h"

#include <algorithm>

#include "ir/facts.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "target/target.h"

namespace tw {
namespace {

/// More in one iteration would crowd out its real loads.
constexpr std::int64_t max_hints = 8;

/// A symbolic loop is taken to be this short, so that there are hints enough for that case.
constexpr std::int64_t short_extent = 2;

/// One with a bound is a part of a fixed loop: usually half, unless that is cut for the cache too.
constexpr std::int64_t usual_parts = 2, long_extent = 16;

std::int64_t usual_extent(const Expr& extent, const KnownSizes& known) {
  const auto found = known.find(extent);
  if (found != known.end() && found->second.size() <= 2) return found->second.front();
  const std::int64_t part = Facts().upper_bound(extent).value_or(0) / usual_parts;
  return as_integer(extent).value_or(std::clamp(part, short_extent, long_extent));
}

/// A number in an early iteration of `loops`, if the open sizes are `size` and pieces are whole.
std::int64_t sample(const Expr& expr, std::span<const OpenLoop> loops, std::int64_t size = 1024) {
  const auto number = [&](const Expr& node) {
    if (node->kind != Kind::Var) return node;
    if (std::ranges::any_of(loops, [&](auto& loop) { return same(loop.variable, node); }))
      return cast(node.dtype(), 1);
    return node->extent.defined() ? node->extent - 1 : cast(node.dtype(), size);
  };
  return as_integer(transform(expr, number)).value_or(0);
}

}  // namespace

Box fresh_part(Box box, std::span<const OpenLoop> loops) {
  const Expr& counter = loops.back().variable;
  for (Interval& rows : box) {
    const auto at = [&](const Expr& end, std::int64_t step) {
      return sample(substitute(end, {{counter, step}}), loops);
    };
    const std::int64_t advance = ceil_div(at(rows.max, 8) - at(rows.max, 4), 4);
    if (advance > 0 && at(rows.min, 5) <= at(rows.max, 4)) rows.min = rows.max - (advance - 1);
  }
  return box;
}

Stmt prefetch_next(const Tensor& tensor, const Box& box, std::span<const OpenLoop> loops,
                   const KnownSizes& known) {
  if (box.empty()) return block();
  Indices first;
  Indices last;
  for (const Interval& interval : box) {
    first.push_back(interval.min);
    last.push_back(interval.max);
  }
  const Expr length = simplify(element_offset(tensor, last) - element_offset(tensor, first) + 1);

  Expr step = 0;
  Expr steps = 1;
  std::int64_t typical_steps = 1;
  for (const OpenLoop& loop : loops) {
    step = step * loop.extent + loop.variable;
    steps = steps * loop.extent;
    typical_steps *= usual_extent(loop.extent, known);
  }
  const std::int64_t most = Facts().upper_bound(length).value_or(0);
  const std::int64_t line = cache_line / size_of(tensor.dtype());
  std::vector<Stmt> statements;
  const auto hint_at = [&](const Expr& distance) {
    Indices at = last;
    at.back() = at.back() + 1 + distance;
    statements.push_back(prefetch(tensor, at));
  };
  // An open row that takes an open number of steps may have a known number of lines in each.
  const auto lines = [&](std::int64_t size) {
    const std::int64_t count = std::max<std::int64_t>(sample(steps, loops, size), 1);
    return ceil_div(sample(length, loops, size), count * line);
  };
  if (const std::int64_t each = most == 0 ? lines(1 << 10) : 0;
      each > 1 && each <= max_hints / 2 && each == lines(1 << 12)) {
    for (std::int64_t hint = 0; hint < each; ++hint) hint_at((step * each + hint) * line);
    return block(statements);
  }
  const std::int64_t hints =
      std::clamp<std::int64_t>(ceil_div(most, typical_steps * line), 1, max_hints);
  // Each hint runs through its own part of the block. Memory serves several streams faster than
  // one.
  const std::int64_t gap = ceil_div(most, hints);
  const Expr per_step = ceil_div(hints > 1 ? Expr(gap) : length, steps);
  for (std::int64_t hint = 0; hint < hints; ++hint) hint_at(step * per_step + hint * gap);
  return block(statements);
}

}  // namespace tw
