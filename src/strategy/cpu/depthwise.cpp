// Convolutions whose lanes are input channels. A tile is a run of pixels in one output row.
#include <algorithm>
#include <numeric>

#include "ir/scalar.h"
#include "ops/lists.h"
#include "schedule/decisions.h"
#include "strategy/common_layouts.h"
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

/// Each product has a load of its own, and so takes as long as this many in a matrix product.
constexpr std::int64_t product_time = 4;

/// A wider window is unrolled in pieces.
constexpr std::int64_t max_taps = 32;

/// The input, from a stage if it is more than a load or its channels lie apart.
class Source {
 public:
  Source(Draft& draft, const Convolution& conv, const Tensor& given = {})
      : staged(given), draft_(draft), conv_(conv) {
    if (staged.defined()) return;
    const Expr sample = draft.read_any(conv.data);
    if (!is_plain_load(sample) || is_planar(draft, conv)) staged = stage_input(draft, conv);
  }

  /// The sum over the window of `i`, and over `more` axes, of what `term` makes of an element, of
  /// whether it is inside, and of the tap. Rows in the padding are skipped. Columns there read
  /// zeros, so that a tile has no branch.
  template <class Term>
  Expr sum(const Indices& i, const Expr& channel, const Indices& more, const Term& term) const {
    const auto [at, tap] = conv_.over_window(i, channel);
    const int last = conv_.rank() - 1;
    Expr row_inside = true;
    for (int axis = 0; axis < last; ++axis)
      row_inside = row_inside & conv_.is_inside(axis, at[axis + 1]);
    const Expr element = staged.defined() ? staged(at) : draft_.read(conv_.data, at);
    Expr inside = conv_.is_inside(last, at[last + 1]);
    if (unrolls_rows) inside = std::exchange(row_inside, true) & inside;
    return te::sum(term(element, inside, tap),
                   joined(joined(part(tap, 0, last), more), {tap.back()}), row_inside);
  }

  Tensor staged;
  bool unrolls_rows = false;  ///< Then they read zeros too.

 private:
  Draft& draft_;
  const Convolution& conv_;
};

/// Whether a row of weights and a window of inputs fit in registers beside enough sums. If not, a
/// tile takes one tap at a time, and keeps an input for each sum.
bool keeps_weights(const Convolution& conv, const Target& target) {
  return target.vector_registers() - 2 * typical(conv.window.back()) >= max_pixels / 2 + 2;
}

std::int64_t pixels_by_taps(const Target& target) {
  return std::min<std::int64_t>(target.vector_registers() / 2 - 2, max_pixels);
}

/// Keeps a run of pixels and a vector of `sums` in registers, in each iteration of a loop.
void sum_in_registers(Schedule& s, const Tensor& sums, Loop at, const Convolution& conv,
                      const Target& target) {
  s.compute_at(sums, at);
  const std::vector<Loop> loops = own_loops(s, sums);
  const Loop pixel = loops[sums.rank() - 2];
  std::vector<Loop> order(loops.begin() + sums.rank(), loops.end());
  if (typical(conv.window.back()) > max_taps) {
    const auto [piece, tap] = s.split(order.back(), max_taps / 2);
    order.back() = piece;
    order.push_back(tap);
  }
  s.unroll(order.back());
  order.insert(order.end() - (keeps_weights(conv, target) ? 1 : 0), pixel);
  order.push_back(loops[sums.rank() - 1]);
  s.reorder(order);
  s.unroll(pixel);
  s.vectorize(order.back());
}

std::int64_t channel_lanes(const Convolution& conv, const Target& target) {
  return std::gcd(as_integer(conv.channels).value_or(1), target.vector_bytes() / 4);
}

}  // namespace

ScheduledKernel depthwise(Draft& draft, const Convolution& conv) {
  const Target& target = draft.target();
  const Value& result = draft.graph()[conv.result];
  const Factors factors(draft, *draft.graph().producer(conv.result));
  const int last = conv.rank() - 1;

  const Tensor taps = draft.packed(conv.weights, [&](const Tensor& weights) {
    return conv.depthwise_taps(weights, std::bind_front(&Factors::lane_weight, factors));
  });
  std::optional<Expansion> expansion;
  if (draft.kind() == Group::Kind::Expansion) expansion.emplace(draft, conv);
  Source source(draft, conv, expansion ? expansion->result : Tensor());
  // Where rows lie an open distance apart, a loop over them would choose its addresses anew for
  // each vector of channels.
  source.unrolls_rows = last == 1 && !as_integer(conv.input[1]) && !expansion &&
                        !factors.is_quantized() && typical(product(conv.window)) <= max_taps;
  const auto sum = [&](const Indices& i) {
    const auto term = [&](const Expr& element, const Expr& inside, const Indices& tap) {
      return factors.multiply_lanes(element, inside, i[0], taps(joined(tap, {i.back()})));
    };
    return source.sum(i, i.back() / conv.filters, {}, term);
  };
  const Tensor sums = te::compute(result.shape, sum, "sums");
  const Indices i = te::axes_of(result.shape);
  const Tensor output = draft.with_epilogue(i, {i, sums(i)});

  // The sums, one row of weights and one window of inputs must all stay in registers.
  const std::int64_t width = *as_integer(conv.window[last]);
  const std::int64_t limit = as_integer(conv.output[last]) ? max_pixels : max_pixels / 2;
  const std::int64_t most = as_integer(conv.output[last]) ? 2 * limit : limit;
  const std::int64_t room = target.vector_registers() - 2 * width;
  // A tile that is a whole row has nothing to test at its ends.
  const bool takes_row = as_integer(conv.output[last]) && !factors.is_quantized() &&
                         typical(conv.output[last]) <= std::min(most, room - 2 * width - 2);
  const std::int64_t usual =
      keeps_weights(conv, target) ? std::min(room, limit) : pixels_by_taps(target);
  const std::int64_t pixels =
      decide_between("pixels", takes_row ? most : usual, 2, std::max(most, usual));
  // A short row leaves registers for a second vector of channels, which shares the tile's tests.
  const std::int64_t run_length =
      ceil_div(typical(conv.output[last]), ceil_div(typical(conv.output[last]), pixels));
  const bool has_room = run_length < max_pixels && keeps_weights(conv, target) &&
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
    const Expr parts = count_parts(vectors, product(std::span(result.shape).first(last + 1)), 1,
                                   conv.flops * product_time / (2 * lanes));
    std::tie(outer.emplace_back(), vector) = split_into(s, vector, vectors, parts);
    s.reorder({outer.back(), run});
  }
  s.unroll(pixel);
  s.vectorize(lane);
  const Loop task = s.fuse(outer);
  if (parallel) s.parallel(task);

  sum_in_registers(s, sums, vector, conv, target);
  if (source.unrolls_rows) s.unroll(own_loops(s, sums).end()[-4]);
  if (expansion) {
    expansion->compute_at(s, task, target);
    schedule_whole(s, {taps}, target);
    return draft.finish(std::move(s), "expanding depthwise", expansion->first.flops + conv.flops);
  }
  schedule_whole(s, {source.staged, taps}, target);
  return draft.finish(std::move(s), factors.name("depthwise"), conv.flops);
}

bool has_few_filters(Draft& draft, const Convolution& conv) {
  return draft.graph()[conv.result].dtype == DType::Float32 && !draft.encoded(conv.weights) &&
         as_integers(conv.window) && as_integer(conv.filters) &&
         common_order(FilterOrder::ByFilter,
                      2 * typical(conv.filters) <= channel_lanes(conv, draft.target()));
}

// Each lane sums its share of the channels, and the lanes are added at the end.
ScheduledKernel few_filters(Draft& draft, const Convolution& conv) {
  const Target& target = draft.target();
  const Shape& shape = draft.graph()[conv.result].shape;
  const int last = conv.rank() + 1;
  const std::int64_t lanes = channel_lanes(conv, target);
  const Tensor taps = draft.packed(conv.weights, [&](const Tensor& weights) {
    const auto element = [&](const Indices& i) {
      return weights(joined({i[0], i.back()}, part(i, 1, last)));
    };
    return te::compute(joined(joined({shape.back()}, conv.window), {conv.channels}), element,
                       "taps");
  });
  const Source source(draft, conv);
  const auto sum = [&](const Indices& i) {
    const Expr filter = i[last] / lanes;
    const Expr vector = te::reduce_axis(conv.channels / lanes, "vector");
    const Expr channel = vector * lanes + i[last] % lanes;
    const auto term = [&](const Expr& element, const Expr& inside, const Indices& tap) {
      return select(inside, element, 0) * taps(joined(joined({filter}, tap), {channel}));
    };
    return source.sum(i, filter / conv.filters * conv.channels + channel, {vector}, term);
  };
  const Tensor sums = te::compute(replaced(shape, last, shape[last] * lanes), sum, "sums");
  const auto add_lanes = [&](const Indices& i) {
    const Expr lane = te::reduce_axis(lanes, "lane");
    return te::sum(sums(replaced(i, last, i[last] * lanes + lane)), {lane});
  };
  const Tensor totals = te::compute(shape, add_lanes, "totals");
  const Indices i = te::axes_of(shape);
  const Tensor output = draft.with_epilogue(i, {i, totals(i)});

  Schedule s = draft.begin({output});
  std::vector<Loop> loops = own_loops(s, output);
  const std::int64_t pixels = keeps_weights(conv, target) ? max_pixels : pixels_by_taps(target);
  // The epilogue takes whole vectors, whatever the tiles are.
  const auto [run, in_run] = s.split(loops[last - 1], pixels * lanes);
  const auto [vector, pixel] = s.split(in_run, lanes);
  s.reorder({loops[last], vector, pixel});
  s.vectorize(pixel);
  loops[last - 1] = run;
  loops.pop_back();
  const Loop task = s.fuse(loops);
  if (!as_integer(conv.flops) || repays_threads(static_cast<double>(typical(conv.flops / lanes))))
    s.parallel(task);

  s.compute_at(totals, task);
  loops = own_loops(s, totals);
  const auto [tile, in_tile] = s.split(loops[last - 1], pixels);
  s.reorder({loops[last], in_tile});
  s.vectorize(loops.back());
  sum_in_registers(s, sums, loops[last], conv, target);
  schedule_whole(s, {source.staged, taps}, target);
  return draft.finish(std::move(s), "few filters", conv.flops);
}

}  // namespace tw::cpu
