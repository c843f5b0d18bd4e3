#include "strategy/gpu/ranking.h"

#include <limits>

#include "ops/family.h"

namespace tw::gpu {
namespace {

/// Room for indices below `total`, in half the shared memory if they allow it.
Tensor index_array(te::Builder& builder, const Expr& total) {
  const auto count = as_integer(total);
  const bool fits = count && *count <= std::numeric_limits<std::int32_t>::max();
  return builder.local({total}, fits ? DType::Int32 : DType::Int64, "order");
}

Expr index_at(const Tensor& order, const Expr& place) { return cast(DType::Int64, order(place)); }

/// Whether the first item goes after the second. It may write statements.
using Order = std::function<Expr(const Expr& first, const Expr& second)>;

Expr sorts_later(te::Builder& builder, const Ranking& ranking, const Expr& a, const Expr& b) {
  const auto decide = [&](const Expr& entry, const Expr& tie) {
    const Expr first = ranking.key(builder.axes(), a, entry);
    const Expr second = ranking.key(builder.axes(), b, entry);
    return (first > second) | ((first == second) & tie);
  };
  if (is_constant(ranking.width, 1)) return decide(0, a > b);
  const Tensor later = new_scalar(builder, a > b, "later");
  builder.loop(ranking.width, [&](const Expr& i) {
    builder.store(later, {}, decide(ranking.width - 1 - i, later()));
  });
  return later();
}

/// Sorts the first `count` of `order` with a bitonic network. Its first step at each level compares
/// mirrored places, so that every exchange goes the same way and missing places can be skipped.
void sort(te::Builder& builder, const Tensor& order, const Expr& count, const Order& later) {
  constexpr std::int64_t max_levels = 40;
  const std::int64_t most = as_integer(order.shape()[0]).value_or(1L << max_levels);
  Expr levels = 0;
  for (std::int64_t span = 1; span < most; span *= 2)
    levels = levels + cast(DType::Int64, count > span);
  levels = builder.let(levels);
  const Expr one = integer(DType::Int64, 1);
  builder.loop(levels, [&](const Expr& level) {
    builder.loop(level + 1, [&](const Expr& step) {
      const Expr gap = builder.let(one << (level - step));
      independent_loop(builder, one << (levels - 1), [&](const Expr& pair) {
        const Expr low = builder.let(2 * pair - (pair & (gap - 1)));
        const Expr high = builder.let(low ^ select(step == 0, 2 * gap - 1, gap));
        builder.when(high < count, [&] {
          const Expr first = builder.let(index_at(order, low));
          const Expr second = builder.let(index_at(order, high));
          builder.when(later(first, second), [&] {
            builder.store(order, {low}, cast(order.dtype(), second));
            builder.store(order, {high}, cast(order.dtype(), first));
          });
        });
      });
    });
  });
}

Tensor first_in_order(const Ranking& ranking, const Expr& count) {
  te::Builder builder(ranking.rows);
  const Tensor result = builder.output(joined(ranking.rows, {count}), DType::Int64, "first");
  const Tensor order = index_array(builder, ranking.total);
  independent_loop(builder, ranking.total,
                   [&](const Expr& i) { builder.store(order, {i}, cast(order.dtype(), i)); });
  sort(builder, order, ranking.total,
       [&](const Expr& a, const Expr& b) { return sorts_later(builder, ranking, a, b); });
  independent_loop(builder, count, [&](const Expr& i) {
    builder.store(result, joined(builder.axes(), {i}), index_at(order, i));
  });
  return builder.finish()[0];
}

/// Each box that is kept is compared with all the later ones at once.
Tensor suppress(const Suppression& problem) {
  te::Builder builder(problem.rows);
  const Indices& row = builder.axes();
  const Tensor chosen =
      builder.output(joined(problem.rows, {problem.limit}), DType::Int64, "chosen");
  const Tensor order = index_array(builder, problem.total);
  const Tensor hidden = builder.local({problem.total}, DType::Bool, "hidden");
  independent_loop(builder, problem.limit,
                   [&](const Expr& i) { builder.store(chosen, joined(row, {i}), -1); });
  const Expr candidates = compact(
      builder, problem.total, [&](const Expr& i) { return problem.eligible(row, i); },
      [&](const Expr& i, const Expr& place) {
        builder.store(order, {place}, cast(order.dtype(), i));
        builder.store(hidden, {place}, false);
      });
  sort(builder, order, candidates,
       [&](const Expr& a, const Expr& b) { return problem.is_better(row, b, a); });

  const Expr count = builder.let(min(candidates, problem.considered));
  const Tensor next = builder.local({}, DType::Int64, "next");
  const Tensor kept = builder.local({}, DType::Int64, "kept");
  builder.store(next, {}, 0);
  builder.store(kept, {}, 0);
  builder.loop_while((next() < count) & (kept() < problem.limit), [&] {
    const Expr after = builder.let(next() + 1);
    const Expr box = builder.let(index_at(order, after - 1));
    independent_loop(builder, count - after, [&](const Expr& i) {
      builder.when(!hidden(after + i), [&] {
        const Expr other = builder.let(index_at(order, after + i));
        builder.store(hidden, {after + i},
                      problem.overlaps(problem.describe(row, other), problem.describe(row, box)));
      });
    });
    builder.store(chosen, joined(row, {kept()}), box);
    builder.store(kept, {}, kept() + 1);
    builder.store(next, {}, after);
    builder.loop_while(select(next() < count, hidden(next()), false),
                       [&] { builder.store(next, {}, next() + 1); });
  });
  return builder.finish()[0];
}

}  // namespace

Ranker parallel_ranker() { return {first_in_order, suppress}; }

}  // namespace tw::gpu
