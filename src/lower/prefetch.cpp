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

/// The usual number of iterations, if it is known.
std::optional<std::int64_t> usual_extent(const Expr& extent, const KnownSizes& known) {
  const auto found = known.find(extent);
  return found != known.end() && found->second.size() <= 2 ? found->second.front()
                                                           : as_integer(extent);
}

}  // namespace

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
    typical_steps *= usual_extent(loop.extent, known).value_or(short_extent);
  }
  const std::int64_t most = Facts().upper_bound(length).value_or(0);
  const std::int64_t line = cache_line / size_of(tensor.dtype());
  const std::int64_t hints =
      std::clamp<std::int64_t>(ceil_div(most, typical_steps * line), 1, max_hints);
  // Each hint runs through its own part of the block. Memory serves several streams faster than
  // one.
  const std::int64_t gap = ceil_div(most, hints);
  const Expr per_step = ceil_div(hints > 1 ? Expr(gap) : length, steps);
  std::vector<Stmt> statements;
  for (std::int64_t hint = 0; hint < hints; ++hint) {
    Indices at = last;
    at.back() = at.back() + 1 + step * per_step + hint * gap;
    statements.push_back(prefetch(tensor, at));
  }
  return block(statements);
}

}  // namespace tw
