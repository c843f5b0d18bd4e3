#include "strategy/cpu/winograd_fallback.h"

#include <algorithm>
#include <cmath>

#include "ops/lists.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/product_loops.h"
#include "tilewright/builder.h"

namespace tw::cpu {
namespace {

/// How far a tile's half-transformed data may rise above the inputs of one of its windows. This
/// keeps the error below 1e-4 of what the window can give.
constexpr double max_contrast = 128;

/// The same where only one axis is transformed, so that the data are still as they came.
constexpr double max_plain_contrast = 32;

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

/// The largest magnitude in a rectangle of values.
Expr largest(int height, int width, const std::function<Expr(int, int)>& value) {
  Expr result;
  for (int y = 0; y < height; ++y) {
    Expr row = magnitude(value(y, 0));
    for (int x = 1; x < width; ++x) row = max(row, magnitude(value(y, x)));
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
  const Shape window = part(weights.shape(), 2);
  te::Builder b({});
  const Tensor profile = b.output({channels + 1}, DType::Float32, "profile");
  const Tensor of_filter = b.local({filters}, DType::Int32, "filter_peaks");
  const Tensor of_channel = b.local({channels}, DType::Int32, "channel_peaks");
  const Tensor count = b.local({1}, DType::Int32, "count");
  const auto for_each_weight = [&](const Expr& f, const auto& body) {
    b.loop(channels, [&](const Expr& c) {
      b.loop(product(window), [&](const Expr& tap) {
        body(c, magnitude(
                    cast(DType::Float32, weights(joined({f, c}, unflatten_index(tap, window))))));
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

/// Along one axis, a run of neighbouring `outputs` whose windows all hold the pixels that the first
/// of them has at its middle `taps`.
struct Overlap {
  int outputs, taps, runs;

  Overlap(const Tiling& tiling, int axis, const Transforms& f)
      : outputs(f.is_identity() ? 1
                                : static_cast<int>(*as_integer(middle(tiling.conv.window[axis])) /
                                                   tiling.conv.strides[axis]) +
                                      1),
        taps(f.is_identity() ? 1 : 2),
        runs((f.outputs + outputs - 1) / outputs) {}

  static Expr middle(const Expr& window) { return (window - 1) / 2; }
};

}  // namespace

bool has_huge_weights(const Value& weights) {
  if (!weights.constant || weights.dtype != DType::Float32) return false;
  const std::span all(weights.constant->data<float>(), weights.constant->size());
  return !std::ranges::all_of(all, [](float weight) { return std::abs(weight) < max_magnitude; });
}

FilterProfile profile_filters(const Convolution& conv, const Taps& taps) {
  const auto window_and = [&](const Expr& extent) {
    Indices k;
    for (const Expr& size : joined(conv.window, {extent})) k.push_back(te::reduce_axis(size));
    return k;
  };
  FilterProfile p;
  const auto channel_peak = [&](const Indices& i) {
    const Indices k = window_and(conv.filters);
    return te::reduce_max(magnitude(taps(replaced(k, conv.rank(), i[0]), k.back())), k);
  };
  p.channel_peaks = te::compute({conv.channels}, channel_peak, "channel_peaks");
  const auto filter_peak = [&](const Indices& i) {
    const Indices k = window_and(conv.channels);
    return te::reduce_max(magnitude(taps(k, i[0])), k);
  };
  p.filter_peaks = te::compute({conv.filters}, filter_peak, "filter_peaks");
  const auto negligible = [&](const Indices& i) {
    const Indices k = window_and(conv.channels);
    const Expr limit =
        as_float(min(p.filter_peaks(i[0]), p.channel_peaks(k.back()))) * negligible_share;
    return te::sum(cast(DType::Int32, magnitude(taps(k, i[0])) < magnitude(limit)), k);
  };
  p.negligible = te::compute({conv.filters}, negligible, "negligible");
  const auto most = [&](const Indices&) {
    const Expr filter = te::reduce_axis(conv.filters);
    return te::reduce_max(p.negligible(filter), {filter});
  };
  const Tensor sparsest = te::compute({1}, most, "sparsest");
  const auto summary = [&](const Indices& i) {
    const Expr peak = as_float(p.channel_peaks(min(i[0], conv.channels - 1)));
    return select(i[0] < conv.channels, capped(peak, peak),
                  cast(DType::Float32, sparsest(0) >= min_negligible_weights));
  };
  p.summary = te::compute({conv.channels + 1}, summary, "profile");
  return p;
}

Fallback::Fallback(Draft& draft, const Tiling& tiling, const Tensor& profile)
    : tiling_(tiling),
      profile_(profile.defined() ? profile : draft.packed(tiling.conv.weights, profile_weights)) {}

Expr Fallback::has_sparse_filters() const { return profile_(tiling_.conv.channels) > 0; }

// The pixels that lie in all the windows of a few outputs give a lower bound for each of them. A
// channel counts by its largest weight.
Tensor Fallback::mark(const Input& input, const Tensor& data_columns) {
  const Convolution& conv = tiling_.conv;
  const Expr tiles = tiling_.count();
  const Overlap down(tiling_, conv.rank() - 2, tiling_.down);
  const Overlap across(tiling_, conv.rank() - 1, tiling_.across);
  peaks_ = te::compute(
      {tiles},
      [&](const Indices& i) {
        const Expr piece = te::reduce_axis(product(tiling_.pieces()), "piece");
        const Expr c = te::reduce_axis(conv.channels, "c");
        const Expr peak = largest(
            tiling_.down.points(), tiling_.across.points(),
            [&](int y, int x) { return data_columns(i[0], y, x, piece * conv.channels + c); });
        return te::reduce_max(magnitude(capped(peak, peak * profile_(c))), {piece, c});
      },
      "peaks");
  levels_ = te::compute(
      {tiles, down.runs, across.runs},
      [&](const Indices& i) {
        const Expr c = te::reduce_axis(conv.channels, "c");
        const Expr level = largest(down.taps, across.taps, [&](int y, int x) {
          Indices tap;
          for (const Expr& size : conv.window) tap.push_back(Overlap::middle(size));
          tap.back() = tap.back() + x;
          if (y > 0) tap.end()[-2] = tap.end()[-2] + y;
          return input(tiling_.place(i[0], i[1] * down.outputs, i[2] * across.outputs, c), tap);
        });
        return te::reduce_max(magnitude(level * profile_(c)), {c});
      },
      "levels");
  const double contrast = tiling_.down.is_identity() ? max_plain_contrast : max_contrast;
  marks_ = te::compute(
      {tiles},
      [&](const Indices& i) {
        const Expr peak = as_float(peaks_(i[0]));
        Expr is_even = peak < max_magnitude;
        for (int y = 0; y < down.runs; ++y) {
          for (int x = 0; x < across.runs; ++x) {
            is_even = is_even & ((peak <= as_float(levels_(i[0], y, x)) * contrast) |
                                 !tiling_.has_output(i[0], y * down.outputs, x * across.outputs));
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
        const Expr y = te::reduce_axis(tiling_.down.points(), "y");
        const Expr x = te::reduce_axis(tiling_.across.points(), "x");
        return te::reduce_max(magnitude(products(i[0], y, x, i[1])), {y, x});
      },
      "scales");
  faintest_ = compute_where(
      shape, if_sparse,
      [&](const Indices& i) {
        const Expr y = te::reduce_axis(tiling_.down.outputs, "y");
        const Expr x = te::reduce_axis(tiling_.across.outputs, "x");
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

Expr Fallback::repair(const Input& input, const Taps& taps, const Tensor& products,
                      const TileElement& fast, const Indices& at) {
  define_doubts(products, fast);
  direct_ = compute_where(
      {tiling_.count(), tiling_.down.outputs, tiling_.across.outputs, products.shape().back()},
      [&](const Indices& i) { return doubts_(i[0], i[3]) < 0; },
      [&](const Indices& i) {
        Indices tap;
        for (const Expr& extent : tiling_.conv.window)
          tap.push_back(te::reduce_axis(extent, "tap"));
        const Indices k = joined(tap, {te::reduce_axis(tiling_.conv.channels, "c")});
        return te::sum(input(tiling_.place(i[0], i[1], i[2], k.back()), tap) * taps(k, i[3]), k);
      },
      "direct");
  return select(doubts_(at[0], at[3]) < 0, direct_(at), fast(at[0], at[1], at[2], at[3]));
}

void Fallback::schedule_marks(Schedule& s, Loop tile, std::int64_t lanes) const {
  for (const Tensor& stage : {marks_, levels_, peaks_}) s.compute_at(stage, tile);
  for (const Tensor& stage : {levels_, peaks_})
    split_lanes(s, stage, own_loops(s, stage).back(), lanes);
}

void Fallback::schedule_repair(Schedule& s, Loop tile, std::int64_t lanes) const {
  for (const Tensor& stage : {direct_, doubts_, faintest_, scales_}) s.compute_at(stage, tile);
  s.unroll(own_loops(s, faintest_).back());
  for (const Tensor& stage : {doubts_, faintest_, scales_})
    split_lanes(s, stage, own_loops(s, stage)[1], lanes);

  // The lanes are outside, so that one test skips all the rest. Two rows hide the sums' latency.
  const std::vector<Loop> loops = own_loops(s, direct_);
  const auto [rows, row] = s.split(loops[1], 2);
  const auto [vector, lane] = s.split(loops[3], lanes);
  std::vector<Loop> order{vector, lane, rows, row, loops[2]};
  order.insert(order.begin() + 3, loops.begin() + 4, loops.end());
  s.reorder(order);
  s.vectorize(lane);
  s.unroll(row);
  s.unroll(loops[2]);
}

}  // namespace tw::cpu
