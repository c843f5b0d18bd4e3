// Depthwise convolution: lanes are channels, and a tile is a run of pixels in one output row.
#include <algorithm>

#include "ir/scalar.h"
#include "schedule/decisions.h"
#include "strategy/cpu/expansion.h"
#include "strategy/cpu/factors.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/tile.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// Enough independent sums to keep the multipliers busy.
constexpr std::int64_t max_pixels = 8;

/// A wider window is not unrolled.
constexpr std::int64_t max_taps = 9;

}  // namespace

ScheduledKernel depthwise(Draft& draft, const Convolution& conv) {
  const Target& target = draft.target();
  const Value& result = draft.graph()[conv.result];
  const Factors factors(draft, *draft.graph().producer(conv.result));
  const int last = conv.rank() - 1;

  const Tensor taps = draft.packed(conv.weights, [&](const Tensor& weights) {
    Shape shape = conv.window;
    shape.push_back(result.shape.back());
    const auto element = [&](const Indices& i) {
      Indices at{i.back(), 0};
      at.insert(at.end(), i.begin(), i.end() - 1);
      return factors.lane_weight(weights(at));
    };
    return te::compute(shape, element, "taps");
  });
  const Shape& shape = draft.graph()[conv.data].shape;
  std::optional<Expansion> expansion;
  Tensor staged;
  if (draft.kind() == Group::Kind::Expansion) {
    staged = expansion.emplace(draft, conv).result;
  } else if (!is_plain_load(draft.read(conv.data, te::axes_of(shape)))) {
    staged =
        te::compute(shape, [&](const Indices& i) { return draft.read(conv.data, i); }, "staged");
  }
  // Rows in the padding are skipped. Columns there read zeros, so that a tile has no branch.
  const auto sum = [&](const Indices& i) {
    Indices at{i[0]};
    Indices k;
    Expr row_inside = true;
    for (int axis = 0; axis <= last; ++axis) {
      k.push_back(te::reduce_axis(conv.window[axis], "tap"));
      at.push_back(conv.source(axis, i[axis + 1], k.back()));
      if (axis < last) row_inside = row_inside & conv.is_inside(axis, at.back());
    }
    const Expr inside = conv.is_inside(last, at.back());
    at.push_back(i.back() / conv.filters);
    Indices tap = k;
    tap.push_back(i.back());
    const Expr value = staged.defined() ? staged(at) : draft.read(conv.data, at);
    return te::sum(factors.multiply_lanes(value, inside, i[0], taps(tap)), k, row_inside);
  };
  const Tensor sums = te::compute(result.shape, sum, "sums");
  const Indices i = te::axes_of(result.shape);
  const ValueId to = draft.last().outputs[0];
  const Tensor output =
      draft.output(to, i, draft.forward(conv.result, {i, cast(result.dtype, sums(i))}, to));

  // The sums, one row of weights and one window of inputs must all stay in registers.
  const std::int64_t width = *as_integer(conv.window[last]);
  const std::int64_t limit = as_integer(conv.output[last]) ? max_pixels : max_pixels / 2;
  const std::int64_t most = as_integer(conv.output[last]) ? 2 * limit : limit;
  const std::int64_t room = target.vector_registers() - 2 * width;
  // A tile that is a whole row has nothing to test at its ends.
  const bool takes_row = as_integer(conv.output[last]) && !factors.is_quantized() &&
                         typical(conv.output[last]) <= std::min(most, room - 2 * width - 2);
  const std::int64_t pixels = decide_between(
      "pixels", takes_row ? most : std::clamp<std::int64_t>(room, 2, limit), 2, most);
  // A short row leaves registers for a second vector of channels, which shares the tile's tests.
  const std::int64_t run_length =
      ceil_div(typical(conv.output[last]), ceil_div(typical(conv.output[last]), pixels));
  const bool has_room = run_length < max_pixels &&
                        2 * (run_length + width + 2) <= target.vector_registers() &&
                        !factors.is_quantized();
  const std::int64_t lanes = target.vector_bytes() / size_of(factors.sum_type) *
                             (expansion ? 1 : decide("vectors", has_room ? 2 : 1, {1, 2}));

  Schedule s = draft.begin({output});
  std::vector<Loop> loops = own_loops(s, output);
  const auto [run, pixel] = s.split(loops[last + 1], pixels, Tail::Balance);
  std::vector<Loop> outer(loops.begin(), loops.begin() + last + 1);
  if (last == 0) outer.push_back(run);
  Loop channel = loops[last + 2];
  const bool parallel = repays_threads(static_cast<double>(typical(conv.flops)) / lanes);
  if (expansion) {
    const auto [band, row] = split_into(s, loops[1], conv.output[0], expansion->bands);
    const auto [panel, in_panel] = s.split(channel, expansion->tile.width());
    s.reorder({band, panel, row, run, pixel});
    outer = {loops[0], band, panel};
    channel = in_panel;
  }
  auto [vector, lane] = s.split(channel, lanes);
  s.reorder({run, vector, pixel, lane});
  if (parallel && !expansion && last > 0) {
    // A small map has too few rows for many threads, which then divide its channels too.
    const Expr vectors = ceil_div(result.shape.back(), lanes);
    const Expr parts = count_parts(vectors, product(std::span(result.shape).first(last + 1)));
    std::tie(outer.emplace_back(), vector) = split_into(s, vector, vectors, parts);
    s.reorder({outer.back(), run});
  }
  s.unroll(pixel);
  s.vectorize(lane);
  const Loop task = s.fuse(outer);
  if (parallel) s.parallel(task);

  s.compute_at(sums, vector);
  loops = own_loops(s, sums);
  std::vector<Loop> order(loops.begin() + sums.rank(), loops.end());
  order.insert(width <= max_taps ? order.end() - 1 : order.end(), loops[last + 1]);
  order.push_back(loops[last + 2]);
  s.reorder(order);
  if (width <= max_taps) s.unroll(loops.back());
  s.unroll(loops[last + 1]);
  s.vectorize(loops[last + 2]);

  if (expansion) {
    expansion->compute_at(s, task, target);
    return draft.finish(std::move(s), "expanding depthwise", expansion->first.flops + conv.flops);
  }
  for (const Tensor& stage : {staged, taps}) {
    if (stage.defined() && !te::is_input(stage)) schedule_nest(s, nest_of(s, stage), target);
  }
  return draft.finish(std::move(s), factors.name("depthwise"), conv.flops);
}

}  // namespace tw::cpu
