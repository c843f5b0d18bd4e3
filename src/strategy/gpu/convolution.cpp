#include "ir/simplify.h"
#include "ops/family.h"
#include "strategy/cpu/implementations.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/product.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

using cpu::Convolution;

/// A wider window is not unrolled.
constexpr std::int64_t max_taps = 7;

/// An element of the input, or zero in the padding. `pixel` is the image and the coordinates.
Expr read_tap(Draft& draft, const Convolution& conv, Indices pixel, const Indices& tap,
              const Expr& channel) {
  Expr inside = true;
  for (int axis = 0; axis < conv.rank(); ++axis) {
    pixel[axis + 1] = conv.source(axis, pixel[axis + 1], tap[axis]);
    inside = inside & conv.is_inside(axis, pixel[axis + 1]);
  }
  return select(inside, read_data(draft, joined(pixel, {channel}), pixel[0]), 0);
}

/// A thread takes a vector of channels in a run of pixels, whose windows overlap in its registers.
ScheduledKernel by_channel(Draft& draft, const Convolution& conv) {
  const DType type = sum_type(draft);
  const int last = conv.rank() - 1;
  Shape domain = draft.graph()[conv.result].shape;
  const std::int64_t lanes = lanes_in(domain.back());
  const std::int64_t spare = typical(product(domain)) / (lanes * busy_threads);
  const std::int64_t pixels = spare >= 4 ? 4 : spare >= 2 ? 2 : 1;
  domain[last + 1] = rounded_up(conv.output[last], pixels);

  const auto tap_of = [&](const Tensor& weights, const Indices& i) {
    return weights(joined({i.back(), 0}, part(i, 0, conv.rank())));
  };
  Tensor taps;
  if (draft.is_foldable(conv.weights)) {
    taps = draft.packed(conv.weights, [&](const Tensor& weights) {
      return te::compute(
          joined(conv.window, {domain.back()}),
          [&](const Indices& i) { return tap_of(weights, i); }, "taps");
    });
  }
  const auto sum = [&](const Indices& i) {
    Indices k;
    for (const Expr& extent : conv.window) k.push_back(te::reduce_axis(extent, "tap"));
    const Expr weight = taps.defined() ? taps(joined(k, {i.back()}))
                                       : draft.read(conv.weights, joined({i.back(), 0}, k));
    const Expr value = read_tap(draft, conv, part(i, 0, last + 2), k, i.back() / conv.filters);
    return te::sum(value * cast(type, weight), k);
  };
  const Tensor sums = te::compute(domain, sum, "sums");
  const Indices i = te::axes_of(domain);
  const Tensor output = with_epilogue(draft, i, {i, sums(i)}, i[last + 1] < conv.output[last]);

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

/// A product whose rows are output pixels, and whose depth runs over the window and the channels.
std::optional<ScheduledKernel> convolution(Draft& draft) {
  const Convolution conv(draft.graph(), draft.anchor());
  if (conv.groups > 1 && is_constant(conv.channels, 1)) return by_channel(draft, conv);
  const Shape pixels = joined({conv.batch}, conv.output);
  const Shape taps = joined(conv.window, {conv.channels});
  // The depth is padded, so a division by the channels would stay even for a window of one pixel.
  const auto tap_at = [&](const Expr& k) {
    return can_prove(product(conv.window) == 1) ? joined(Indices(conv.rank(), 0), {k})
                                                : unflatten_index(k, taps);
  };
  const Indices axes = te::axes_of(draft.graph()[conv.data].shape);
  const bool planar = !runs_along(draft.read(conv.data, axes), axes.back());
  const Operand left{[&](const Expr& group, const Expr& row, const Expr& k) {
                       const Indices tap = tap_at(k);
                       return read_tap(draft, conv, unflatten_index(row, pixels), tap,
                                       group * conv.channels + tap.back());
                     },
                     planar, planar ? 1 : lanes_in(conv.channels)};
  const Locator weight_at = [&](const Expr& group, const Expr& k, const Expr& column) {
    const Indices tap = tap_at(k);
    return joined({group * conv.filters + column, tap.back()}, part(tap, 0, conv.rank()));
  };
  const Locator result_at = [&](const Expr& group, const Expr& row, const Expr& column) {
    return joined(unflatten_index(row, pixels), {group * conv.filters + column});
  };
  return tiled_product(
      draft, {"implicit matmul",
              {conv.groups, simplify(product(pixels)), conv.filters, simplify(product(taps))},
              left,
              weight_at,
              result_at});
}

}  // namespace tw::gpu
