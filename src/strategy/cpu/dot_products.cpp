#include "strategy/cpu/dot_products.h"

#include "ir/simplify.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/packing.h"
#include "strategy/estimate.h"
#include "strategy/stored_weights.h"

namespace tw::cpu {
namespace {

/// Beyond so many rows, they no longer stay in the first-level cache.
constexpr std::int64_t max_rows = 16;

}  // namespace

bool takes_dot_products(Draft& draft, const Product& p, const Factors& f) {
  const std::optional<std::int64_t> rows = as_integer(p.rows);
  return rows && *rows <= max_rows && p.depth.size() == 1 &&
         *rows * steps_per_dot <= typical(p.depth[0]) && is_float(f.sum_type) && f.parts == 1 &&
         runs_along_depth(draft, stored_weights(draft), p);
}

ScheduledKernel dot_products(Draft& draft, const Product& p, Rows rows, const Factors& f) {
  const Target& target = draft.target();
  const std::int64_t lanes = target.vector_bytes() / size_of(f.sum_type);
  const Expr& depth = p.depth[0];
  std::vector<Tensor> whole = rows.preparations;
  const Indices probe = te::axes_of({p.batches, p.rows, depth});
  if (rows.traffic.stages_rows ||
      stride_along(rows.read(probe[0], probe[1], {probe[2]}), probe[2]) != 1) {
    whole.push_back(stage_rows(rows, p, f));
  }

  const Shape shape{p.batches, p.rows, simplify(ceil_div(p.columns, lanes) * lanes)};
  const Term term = [&](const Indices& i, const Indices& step) {
    const Expr k = step[0] * lanes + i[3];
    const Expr weight =
        draft.read(draft.anchor().inputs[1], p.weight_at(i[0], {k}, min(i[2], p.columns - 1)));
    return rows.read(i[0], i[1], {k}) * cast(f.sum_type, weight);
  };
  const Term is_inside = [&](const Indices& i, const Indices& step) {
    return simplify(step[0] * lanes + i[3] < depth);
  };
  const Tensor parts = sum_over({shape[0], shape[1], shape[2], lanes},
                                {simplify(ceil_div(depth, lanes))}, term, "parts", is_inside);
  const Term part = [&](const Indices& i, const Indices& lane) {
    return parts(i[0], i[1], i[2], lane[0]);
  };
  const Tensor sums = sum_over(shape, {lanes}, part, "sums");
  const Indices i = te::axes_of(shape);
  const Tensor output =
      draft.with_epilogue(i, {p.result_at(i[0], i[1], i[2]), sums(i)}, i[2] < p.columns);

  Schedule s = draft.begin({output});
  const std::vector<Loop> loops = own_loops(s, output);
  const auto [vector, lane] = s.split(loops[2], lanes);
  s.reorder({vector, loops[1], lane});
  s.vectorize(lane);
  const Loop task = s.fuse({loops[0], vector});
  // Most of the time goes to waiting for the weights, as if there were a few more rows.
  const auto weights = static_cast<double>(typical(p.batches * p.columns * depth / lanes));
  if (repays_threads(weights * static_cast<double>(typical(p.rows) + 3))) s.parallel(task);

  const ProductLoops inner =
      schedule_product_at(s, sums, parts, task, dot_tile(target, p.rows, lanes));
  schedule_whole(s, whole, target);
  if (const Tensor source = source_of(parts); typical(p.rows) > 1 && is_worth_prefetching(source))
    s.prefetch(source, inner.piece, inner.steps);
  return draft.finish(std::move(s), rows.implementation, p.flops());
}

}  // namespace tw::cpu
