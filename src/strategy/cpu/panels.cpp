#include "strategy/cpu/panels.h"

#include "ir/simplify.h"
#include "ops/lists.h"
#include "schedule/decisions.h"
#include "strategy/estimate.h"

namespace tw::cpu {

Tensor make_panels(const Tile& tile, const Shape& outer, const Shape& depth, const Expr& columns,
                   const Weight& weight) {
  const Shape shape =
      joined(joined(outer, {ceil_div(columns, tile.width())}), joined(depth, {tile.width()}));
  const auto element = [&](const Indices& i) {
    const auto panel = i.begin() + std::ssize(outer);
    const Expr column = *panel * tile.width() + i.back();
    const Expr value = weight({i.begin(), panel}, {panel + 1, i.end() - 1}, column);
    return select(column < columns, cast(sum_type(value.dtype()), value), 0);
  };
  return te::compute(shape, element, "panels");
}

Expr read_panels(const Tensor& panels, Indices outer, const Indices& depth, const Expr& column) {
  const Expr& width = panels.shape().back();
  outer.push_back(column / width);
  return panels(joined(joined(outer, depth), {column % width}));
}

Shape steps_of(const Product& p, const Factors& f) {
  Shape steps = p.depth;
  steps.back() = simplify(ceil_div(steps.back(), f.parts));
  return steps;
}

Indices depth_at(const Indices& step, int part, const Factors& f) {
  Indices k = step;
  if (f.parts > 1) k.back() = k.back() * f.parts + part;
  return k;
}

Expr or_zero(const Product& p, const Factors& f, const Expr& k, const Expr& value) {
  return can_prove(p.depth.back() % f.parts == 0) ? value : select(k < p.depth.back(), value, 0);
}

Panels pack_panels(Draft& draft, ValueId weights, const Product& p, const Tile& tile,
                   const Factors& f) {
  const Tensor packed = draft.packed(weights, [&](const Tensor& source) {
    const auto word = [&](const Indices& batch, const Indices& step, const Expr& column) {
      return f.weights([&](int part) {
        const Indices k = depth_at(step, part, f);
        return or_zero(p, f, k.back(), source(p.weight_at(batch[0], k, column)));
      });
    };
    return make_panels(tile, {p.batches}, steps_of(p, f), p.columns, word);
  });
  return te::is_input(packed) ? Panels{.stored = packed} : Panels{.stage = packed};
}

bool is_worth_prefetching(const Tensor& weights) {
  return weights.defined() &&
         decide("prefetch",
                typical(product(weights.shape())) * size_of(weights.dtype()) > 32 * 1024L);
}

}  // namespace tw::cpu
