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

/// An open number of rows has lower tiles.
constexpr std::int64_t max_open_rows = 8;

constexpr std::int64_t min_variant_weights = 1 << 14;

}  // namespace

Expr takes_dot_products(Draft& draft, const Product& p, const Factors& f) {
  if (p.depth.size() != 1 || !is_float(f.sum_type) || f.parts != 1 ||
      !runs_along_depth(draft, stored_weights(draft), p)) {
    return false;
  }
  const std::int64_t most = std::min(max_rows, typical(p.depth[0]) / steps_per_dot);
  if (as_integer(p.rows)) return simplify(p.rows <= most);
  // The rows of a slice follow the threads, and must not decide how a sum is rounded.
  if (draft.is_in_slice()) return false;
  // Only large weights repay the code of a variant.
  const bool are_large = as_integer(p.depth[0] * p.columns) >= min_variant_weights &&
                         typical(p.columns) * size_of(f.sum_type) >= draft.target().vector_bytes();
  return are_large && most > 0 ? simplify(p.rows <= std::min(most, max_open_rows)) : false;
}

DotProducts::DotProducts(Draft& draft, const Product& p, Rows rows, const Factors& f)
    : target_(draft.target()),
      p_(p),
      lanes_(target_.vector_bytes() / size_of(f.sum_type)),
      whole_(rows.preparations) {
  const Expr& depth = p.depth[0];
  const Indices probe = te::axes_of({p.batches, p.rows, depth});
  if (rows.traffic.stages_rows ||
      stride_along(rows.read(probe[0], probe[1], {probe[2]}), probe[2]) != 1) {
    whole_.push_back(stage_rows(rows, p, f));
  }

  const Shape shape{p.batches, p.rows, simplify(ceil_div(p.columns, lanes_) * lanes_)};
  const Term term = [&](const Indices& i, const Indices& step) {
    const Expr k = step[0] * lanes_ + i[3];
    const Expr weight =
        draft.read(draft.anchor().inputs[1], p.weight_at(i[0], {k}, min(i[2], p.columns - 1)));
    return rows.read(i[0], i[1], {k}) * cast(f.sum_type, weight);
  };
  const Term is_inside = [&](const Indices& i, const Indices& step) {
    return simplify(step[0] * lanes_ + i[3] < depth);
  };
  parts_ = sum_over({shape[0], shape[1], shape[2], lanes_}, {simplify(ceil_div(depth, lanes_))},
                    term, "parts", is_inside);
  const Term part = [&](const Indices& i, const Indices& lane) {
    return parts_(i[0], i[1], i[2], lane[0]);
  };
  sums = sum_over(shape, {lanes_}, part, "sums");
}

Schedule DotProducts::arrange(Schedule s, const Tensor& output) const {
  const std::vector<Loop> loops = own_loops(s, output);
  const auto [vector, lane] = s.split(loops[2], lanes_);
  s.reorder({vector, loops[1], lane});
  s.vectorize(lane);
  const Loop task = s.fuse({loops[0], vector});
  // Most of the time goes to waiting for the weights, as if there were a few more rows.
  const auto weights = static_cast<double>(typical(p_.batches * p_.columns * p_.depth[0] / lanes_));
  if (repays_threads(weights * static_cast<double>(typical(p_.rows) + 3))) s.parallel(task);

  const ProductLoops inner =
      schedule_product_at(s, sums, parts_, task, dot_tile(target_, p_.rows, lanes_));
  schedule_whole(s, whole_, target_);
  if (const Tensor source = source_of(parts_); typical(p_.rows) > 1 && is_worth_prefetching(source))
    s.prefetch(source, inner.piece, inner.steps);
  return s;
}

}  // namespace tw::cpu
