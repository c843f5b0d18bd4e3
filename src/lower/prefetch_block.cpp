#include "lower/prefetch_block.h"

#include <algorithm>
#include <ranges>

#include "ir/facts.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "target/machines.h"

namespace tw {
namespace {

/// A hint among rows costs several instructions, so an iteration has few of them.
constexpr std::int64_t max_row_hints = 4;

/// For the same reason, a symbolic loop is taken to be this long.
constexpr std::int64_t open_extent = 8;

/// Hints advance by fractions of a run. With so many to a run, they need shifts and no division.
constexpr std::int64_t fractions = 1 << 16;

/// A box as runs of memory.
struct Runs {
  Shape rows;  ///< The extents of the axes that lead to a run.
  std::int64_t elements;
};

std::optional<Runs> runs_with_gaps(const Tensor& tensor, const Box& box) {
  const Shape& shape = tensor.shape();
  if (box.empty()) return std::nullopt;
  Shape extents;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    const Expr length = simplify(box[axis].max - box[axis].min + 1);
    const auto most = Facts().upper_bound(length);
    const auto size = as_integer(shape[axis]);
    extents.push_back(most ? Expr(std::min(*most, size.value_or(*most))) : shape[axis]);
  }
  std::int64_t whole = 1;
  const auto size = [&] { return as_integer(shape[extents.size() - 1]); };
  while (extents.size() > 1 && size() && as_integer(extents.back()) == size()) {
    whole *= size().value_or(1);
    extents.pop_back();
  }
  const std::int64_t taken = as_integer(extents.back()).value_or(0);
  const bool has_gaps = !size() || 2 * taken <= size();
  extents.pop_back();
  if (!has_gaps || taken * whole <= 0 || can_prove(product(extents) <= 1)) return std::nullopt;
  return Runs{extents, taken * whole};
}

/// The variables of nested loops, one iteration later. The last is followed by the first.
ExprMap<Expr> next_iteration(std::span<const OpenLoop> loops) {
  ExprMap<Expr> next;
  Expr advances = true;
  for (const auto& [variable, extent] : loops | std::views::reverse) {
    const Expr ends = simplify(variable + 1 >= extent);
    next[variable] = select(advances, select(ends, 0, variable + 1), variable);
    advances = advances & ends;
  }
  return next;
}

}  // namespace

Stmt prefetch_block(const Tensor& tensor, const Box& box, std::span<const OpenLoop> loops,
                    std::size_t depth, const KnownSizes& known) {
  const std::optional<Runs> runs = runs_with_gaps(tensor, box);
  if (!runs) return prefetch_next(tensor, box, loops.subspan(depth), known);

  Expr step = 0;
  Expr steps = 1;
  std::int64_t usual_steps = 1;
  for (const auto& [variable, extent] : loops.subspan(depth)) {
    step = step * extent + variable;
    steps = steps * extent;
    usual_steps *= std::max<std::int64_t>(as_integer(extent).value_or(open_extent), 1);
  }
  const std::int64_t line = cache_line / size_of(tensor.dtype());
  const Expr rows = product(runs->rows);
  const std::int64_t lines = as_integer(rows).value_or(1) * ceil_div(runs->elements, line);
  const std::int64_t hints = std::min(ceil_div(lines, usual_steps), max_row_hints);
  const Expr pace = ceil_div(rows * fractions, max(steps * hints, 1));
  const auto is_long = [](const Expr& extent) { return !is_constant(extent, 1); };
  const auto first = std::ranges::find_if(runs->rows, is_long);

  const ExprMap<Expr> next = next_iteration(loops.first(depth));
  std::vector<Stmt> statements;
  for (std::int64_t hint = 0; hint < hints; ++hint) {
    const Expr place = (step * hints + hint) * pace;
    Indices at = unflatten_index(place / fractions, {first, runs->rows.end()});
    at.insert(at.begin(), first - runs->rows.begin(), 0);
    at.resize(box.size(), 0);
    at.back() = place % fractions * runs->elements / fractions;
    for (std::size_t axis = 0; axis < box.size(); ++axis)
      at[axis] = at[axis] + substitute(box[axis].min, next);
    statements.push_back(prefetch(tensor, at));
  }
  return block(statements);
}

}  // namespace tw
