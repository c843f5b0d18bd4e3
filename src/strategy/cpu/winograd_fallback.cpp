#include "strategy/cpu/winograd_fallback.h"

#include <algorithm>
#include <cmath>

#include "strategy/cpu/loops.h"
#include "tilewright/builder.h"

namespace tw::cpu {
namespace {

/// How far a tile's half-transformed data may rise above the inputs of one of its windows. This
/// keeps the error below 1e-4 of what the window can give.
constexpr double max_contrast = 128;

/// Below this no transform or sum overflows, over as many as 2^17 channels.
constexpr double max_magnitude = 0x1p100;

/// Rounding alone leaves less than this share of a filter's largest product in an output.
constexpr double noise_share = 0x1p-17;

/// A filter is sparse if a few of its weights are negligible. One or two may be so by chance.
constexpr double negligible_share = 0x1p-20;
constexpr int min_negligible_weights = 3;

/// Magnitudes compare as integers in one instruction, which also puts NaN above all others.
Expr magnitude(const Expr& x) { return bitcast(DType::Int32, abs(x)); }
Expr as_float(const Expr& magnitude) { return bitcast(DType::Float32, magnitude); }

Expr capped(const Expr& x, const Expr& value) { return select(x < max_magnitude, value, HUGE_VAL); }

/// The largest magnitude in a square of values.
Expr largest(int side, const std::function<Expr(int, int)>& value) {
  Expr result;
  for (int y = 0; y < side; ++y) {
    Expr row = magnitude(value(y, 0));
    for (int x = 1; x < side; ++x) row = max(row, magnitude(value(y, x)));
    result = y == 0 ? row : max(result, row);
  }
  return as_float(result);
}

/// For each channel its largest weight, and after those whether any filter is sparse. A channel or
/// a filter that is small throughout does not count. Scalar loops take longer to run than vectors
/// would, but far less time to compile.
Tensor profile_weights(const Tensor& weights) {
  const Expr filters = weights.shape()[0];
  const Expr channels = weights.shape()[1];
  te::Builder b({});
  const Tensor profile = b.output({channels + 1}, DType::Float32, "profile");
  const Tensor of_filter = b.local({filters}, DType::Int32, "filter_peaks");
  const Tensor of_channel = b.local({channels}, DType::Int32, "channel_peaks");
  const Tensor count = b.local({1}, DType::Int32, "count");
  const auto for_each_weight = [&](const Expr& f, const auto& body) {
    b.loop(channels, [&](const Expr& c) {
      b.loop(9, [&](const Expr& tap) {
        body(c, magnitude(cast(DType::Float32, weights(f, c, tap / 3, tap % 3))));
      });
    });
  };
  b.loop(channels, [&](const Expr& c) { b.store(of_channel, {c}, 0); });
  b.loop(filters, [&](const Expr& f) {
    b.store(of_filter, {f}, 0);
    for_each_weight(f, [&](const Expr& c, const Expr& size) {
      b.store(of_filter, {f}, max(of_filter(f), size));
      b.store(of_channel, {c}, max(of_channel(c), size));
    });
  });
  b.loop(channels, [&](const Expr& c) {
    b.store(profile, {c}, capped(as_float(of_channel(c)), as_float(of_channel(c))));
  });
  b.store(profile, {channels}, 0);
  b.loop(filters, [&](const Expr& f) {
    b.store(count, {0}, 0);
    for_each_weight(f, [&](const Expr& c, const Expr& size) {
      const Expr limit = as_float(min(of_filter(f), of_channel(c))) * negligible_share;
      b.store(count, {0}, count(0) + cast(DType::Int32, size < magnitude(limit)));
    });
    b.when(count(0) >= min_negligible_weights, [&] { b.store(profile, {channels}, 1); });
  });
  return b.finish()[0];
}

/// A stage that is computed only `where` a condition holds.
Tensor compute_where(const Shape& shape, const std::function<Expr(const Indices&)>& where,
                     const std::function<Expr(const Indices&)>& element, const std::string& name) {
  Definition definition = *te::compute(shape, element, name)->definition;
  definition.where = where(definition.axes);
  return te::define(std::move(definition), name);
}

/// Vectorizes one of a stage's loops, and moves the lanes to the inside.
void vectorize_inside(Schedule& s, const Tensor& stage, int position, std::int64_t lanes) {
  std::vector<Loop> loops = own_loops(s, stage);
  const auto [vector, lane] = s.split(loops[position], lanes);
  loops[position] = vector;
  loops.push_back(lane);
  s.reorder(loops);
  s.vectorize(lane);
}

}  // namespace

bool has_huge_weights(const Value& weights) {
  if (!weights.constant || weights.dtype != DType::Float32) return false;
  const std::span all(weights.constant->data<float>(), weights.constant->size());
  return !std::ranges::all_of(all, [](float weight) { return std::abs(weight) < max_magnitude; });
}

Fallback::Fallback(Draft& draft, const Tiling& tiling)
    : tiling_(tiling), profile_(draft.packed(tiling.conv.weights, profile_weights)) {}

Expr Fallback::has_sparse_filters() const { return profile_(tiling_.conv.channels) > 0; }

// Each square of four outputs has four pixels that lie in all of its windows, so those give a lower
// bound for them. A channel counts by its largest weight.
Tensor Fallback::mark(const TileElement& input, const Tensor& data_columns) {
  const Expr tiles = tiling_.count();
  const int squares = tiling_.side / 2;
  const Expr c = te::reduce_axis(tiling_.conv.channels, "c");
  peaks_ = te::compute(
      {tiles},
      [&](const Indices& i) {
        const Expr peak =
            largest(tiling_.side + 2, [&](int y, int x) { return data_columns(i[0], y, x, c); });
        return te::reduce_max(magnitude(capped(peak, peak * profile_(c))), {c});
      },
      "peaks");
  levels_ = te::compute(
      {tiles, squares, squares},
      [&](const Indices& i) {
        const Expr level = largest(
            2, [&](int y, int x) { return input(i[0], 2 * i[1] + 1 + y, 2 * i[2] + 1 + x, c); });
        return te::reduce_max(magnitude(level * profile_(c)), {c});
      },
      "levels");
  marks_ = te::compute(
      {tiles},
      [&](const Indices& i) {
        const Expr peak = as_float(peaks_(i[0]));
        Expr is_even = peak < max_magnitude;
        for (int y = 0; y < squares; ++y) {
          for (int x = 0; x < squares; ++x) {
            is_even = is_even & ((peak <= as_float(levels_(i[0], y, x)) * max_contrast) |
                                 !tiling_.has_output(i[0], 2 * y, 2 * x));
          }
        }
        return select(is_even, constant(DType::Float32, 0.0), std::nan(""));
      },
      "marks");
  return marks_;
}

// A sparse filter may see only zeros in a window that is not empty, as when it sums a mask that is
// one channel among many. Its output is then lost in the noise of its own products.
void Fallback::define_doubts(const Tensor& products, const TileElement& fast) {
  const Shape shape{tiling_.count(), products.shape().back()};
  const auto if_sparse = [&](const Indices&) { return has_sparse_filters(); };
  scales_ = compute_where(
      shape, if_sparse,
      [&](const Indices& i) {
        const Expr y = te::reduce_axis(tiling_.side + 2, "y");
        const Expr x = te::reduce_axis(tiling_.side + 2, "x");
        return te::reduce_max(magnitude(products(i[0], y, x, i[1])), {y, x});
      },
      "scales");
  faintest_ = compute_where(
      shape, if_sparse,
      [&](const Indices& i) {
        const Expr y = te::reduce_axis(tiling_.side, "y");
        const Expr x = te::reduce_axis(tiling_.side, "x");
        return te::reduce_min(magnitude(fast(i[0], y, x, i[1])), {y, x},
                              tiling_.has_output(i[0], y, x));
      },
      "faintest");
  doubts_ = te::compute(
      shape,
      [&](const Indices& i) {
        const Expr first = products(i[0], 0, 0, i[1]);
        const Expr is_noise = as_float(faintest_(i)) < as_float(scales_(i)) * noise_share;
        // A mask may go by the sign. Another test would need a constant, which LLVM then keeps in
        // one of the registers that the products need.
        return -cast(DType::Int32,
                     (first != first) | select(has_sparse_filters(), is_noise, false));
      },
      "doubts");
}

Expr Fallback::repair(const TileElement& input, const Taps& taps, const Tensor& products,
                      const TileElement& fast, const Indices& at) {
  define_doubts(products, fast);
  direct_ = compute_where(
      {tiling_.count(), tiling_.side, tiling_.side, products.shape().back()},
      [&](const Indices& i) { return doubts_(i[0], i[3]) < 0; },
      [&](const Indices& i) {
        const Indices k{te::reduce_axis(3, "y"), te::reduce_axis(3, "x"),
                        te::reduce_axis(tiling_.conv.channels, "c")};
        return te::sum(input(i[0], i[1] + k[0], i[2] + k[1], k[2]) * taps(k, i[3]), k);
      },
      "direct");
  return select(doubts_(at[0], at[3]) < 0, direct_(at), fast(at[0], at[1], at[2], at[3]));
}

void Fallback::schedule_marks(Schedule& s, Loop tile, std::int64_t lanes) const {
  for (const Tensor& stage : {marks_, levels_, peaks_}) s.compute_at(stage, tile);
  for (const Tensor& stage : {levels_, peaks_}) vectorize_inside(s, stage, stage.rank(), lanes);
}

void Fallback::schedule_repair(Schedule& s, Loop tile, std::int64_t lanes) const {
  for (const Tensor& stage : {direct_, doubts_, faintest_, scales_}) s.compute_at(stage, tile);
  s.unroll(own_loops(s, faintest_).back());
  for (const Tensor& stage : {doubts_, faintest_, scales_}) vectorize_inside(s, stage, 1, lanes);

  // The lanes are outside, so that one test skips all the rest. Two rows hide the sums' latency.
  const std::vector<Loop> loops = own_loops(s, direct_);
  const auto [rows, row] = s.split(loops[1], 2);
  const auto [vector, lane] = s.split(loops[3], lanes);
  s.reorder({vector, lane, rows, loops[4], loops[5], loops[6], row, loops[2]});
  s.vectorize(lane);
  s.unroll(row);
  s.unroll(loops[2]);
}

}  // namespace tw::cpu
