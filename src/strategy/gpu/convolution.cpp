#include "ir/simplify.h"
#include "ops/family.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/product.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

/// A wider window is not unrolled.
constexpr std::int64_t max_taps = 7;

Expr read_padded(Draft& draft, const Convolution& conv, const Indices& at) {
  return select(conv.is_inside(at), read_data(draft, at, at[0]), 0);
}

/// A thread takes a vector of channels in a run of pixels, whose windows overlap in its registers.
ScheduledKernel by_channel(Draft& draft, const Convolution& conv) {
  const DType type = sum_type(draft);
  const int last = conv.rank() - 1;
  Shape domain = draft.graph()[conv.result].shape;
  const std::int64_t lanes = lanes_in(domain.back());
  const std::int64_t spare = typical(product(domain)) / (lanes * busy_threads(draft.target().gpu));
  const std::int64_t pixels = spare >= 4 ? 4 : spare >= 2 ? 2 : 1;
  domain[last + 1] = rounded_up(conv.output[last], pixels);

  Tensor taps;
  if (draft.is_foldable(conv.weights)) {
    taps = draft.packed(conv.weights, [&](const Tensor& weights) {
      return conv.depthwise_taps(weights, std::identity());
    });
  }
  const auto sum = [&](const Indices& i) {
    const auto [at, k] = conv.over_window(i, i.back() / conv.filters);
    const Expr weight = taps.defined() ? taps(joined(k, {i.back()}))
                                       : draft.read(conv.weights, joined({i.back(), 0}, k));
    return te::sum(read_padded(draft, conv, at) * cast(type, weight), k);
  };
  const Tensor sums = te::compute(domain, sum, "sums");
  const Indices i = te::axes_of(domain);
  const Tensor output = draft.with_epilogue(i, {i, sums(i)}, i[last + 1] < conv.output[last]);

  Schedule s = draft.begin({output});
  std::vector<Loop> loops = s.get_loops(output);
  const auto [run, pixel] = s.split(loops[last + 1], pixels);
  const auto [vector, lane] = s.split(loops[last + 2], lanes);
  s.reorder({vector, pixel});
  s.unroll(pixel);
  s.vectorize(lane);
  loops.resize(last + 1);
  loops.insert(loops.end(), {run, vector});
  const Loop thread = spread_over_grid(s, loops, block_threads / 2);

  loops = s.get_loops(sums);
  s.compute_at(sums, thread);
  std::vector<Loop> order(loops.begin() + sums.rank(), loops.end());
  order.insert(order.end(), {loops[last + 1], loops[last + 2]});
  s.reorder(order);
  if (as_integer(conv.window[last]).value_or(max_taps + 1) <= max_taps) s.unroll(loops.back());
  s.unroll(loops[last + 1]);
  s.vectorize(loops[last + 2]);
  return draft.finish(std::move(s), "depthwise", conv.flops);
}

}  // namespace

std::optional<ScheduledKernel> convolution(Draft& draft) {
  const Convolution conv(draft.graph(), draft.anchor());
  if (conv.is_depthwise()) return by_channel(draft, conv);
  const Product p = conv.as_product();
  const Indices axes = te::axes_of(draft.graph()[conv.data].shape);
  const bool planar = !runs_along(draft.read(conv.data, axes), axes.back());
  const auto element = [&](const Expr& group, const Expr& row, const Expr& k) {
    return read_padded(draft, conv, p.left_at(group, row, unflatten_index(k, p.depth)));
  };
  return tiled_product(draft, p, {element, planar, planar ? 1 : lanes_in(conv.channels)},
                       "implicit matmul");
}

}  // namespace tw::gpu
