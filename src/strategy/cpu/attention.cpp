#include "strategy/cpu/attention.h"

#include "ops/lists.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/loops.h"

namespace tw::cpu {

Softmax::Softmax(const Attention& a, const Tensor& scores, std::int64_t width,
                 const Formula& is_needed, const Formula& factor)
    : width_(width) {
  const Shape& shape = scores.shape();
  const Shape rows = part(shape, 0, scores.rank() - 1);
  const Expr k = te::reduce_axis(shape.back());
  const auto largest = [&](const Indices& i) {
    return a.peak(scores(joined(i, {k})), {k}, is_needed(joined(i, {k})));
  };
  peak = te::compute(rows, largest, "peak");
  const auto power = [&](const Indices& i) {
    return exp(scores(i) - peak(part(i, 0, peak.rank())));
  };
  powers = weights = compute_where(shape, is_needed, power, "powers");
  const auto sum = [&](const Indices& i) {
    return te::sum(powers(joined(i, {k})), {k}, is_needed(joined(i, {k})));
  };
  total = te::compute(rows, sum, "total");
  if (!a.has_factor()) return;
  weights = compute_where(
      shape, is_needed, [&](const Indices& i) { return powers(i) * factor(i); }, "weights");
}

void Softmax::schedule(Schedule& s, Loop at) const {
  const auto place = [&](const Tensor& stage, Loop loop) {
    s.compute_at(stage, loop);
    s.vectorize(s.split(own_loops(s, stage).back(), width_).second);
  };
  if (!same(weights, powers)) place(weights, at);
  place(total, at);
  place(powers, at);
  place(peak, at);
}

ScheduledKernel attention(Draft& draft) { return attend(draft, attend_by_tiles, attend_in_place); }

}  // namespace tw::cpu
