#include "strategy/cpu/winograd_filters.h"

#include "ir/simplify.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/packing.h"
#include "strategy/cpu/product_loops.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

// The cycles for one vector of filters.
constexpr double packing_cycles = 7;
constexpr double profiling_cycles = 45;
constexpr double storing_cycles = 13;  ///< A transformed one, which seldom stays in the cache.

constexpr std::int64_t task_channels = 16;

}  // namespace

bool can_transform_each_run(const Draft& draft, const Tiling& t) {
  const Convolution& conv = t.conv;
  const Value& weights = draft.graph()[conv.weights];
  return conv.rank() == 2 && !t.down.is_identity() && !t.across.in_integers &&
         weights.dtype == DType::Float32 && as_integers(weights.shape) &&
         can_prove((conv.filters > 0) & (conv.filters % (draft.target().vector_bytes() / 4) == 0));
}

double cycles_each_run(const Tiling& t, const Target& target) {
  const auto vectors = static_cast<double>(typical(t.conv.channels * t.conv.filters)) /
                       (target.vector_bytes() / 4.0);
  const auto taps = static_cast<double>(typical(product(t.conv.window)));
  if (t.across.is_identity()) return vectors * taps * packing_cycles;
  // No products hide the wait for these weights.
  const double waiting = target.vector_bytes() / target.machine.memory_bytes_per_cycle;
  return vectors *
         (taps * (waiting + packing_cycles + profiling_cycles) + t.points() * storing_cycles);
}

GivenFilters::GivenFilters(Draft& draft, const Tiling& t, const Tile& tile) : tile_(tile) {
  const Convolution& conv = t.conv;
  panels_ =
      make_turned_panels(tile, {}, {conv.window[0], conv.window[1], conv.channels}, conv.filters,
                         [&](const Indices&, const Indices& k, const Expr& filter) {
                           return draft.read(conv.weights, {filter, k[2], k[0], k[1]});
                         });
  const Taps given = taps();
  const auto point = [&](const Indices&, const Indices& k, const Expr& filter) {
    return t.down.weights(k[0], [&](int y) {
      return t.across.weights(k[1], [&](int x) { return given({y, x, k[2]}, filter); });
    });
  };
  transformed = make_turned_panels(tile, {}, {t.down.points(), t.across.points(), conv.channels},
                                   conv.filters, point);
  profile = profile_filters(conv, given);
}

Taps GivenFilters::taps() const {
  return [panels = panels_](const Indices& k, const Expr& filter) {
    return read_panels(panels, {}, k, filter);
  };
}

void GivenFilters::schedule(Schedule& s, const Target& target) const {
  schedule_packing(s, panels_, std::nullopt, target);

  std::vector<Loop> loops = own_loops(s, transformed);
  const auto [channels, channel] = s.split(loops[3], task_channels);
  const auto [vector, lane] = s.split(loops[4], tile_.lanes);
  s.reorder({channels, channel, vector, loops[1], loops[2], lane});
  s.unroll(loops[1]);
  s.unroll(loops[2]);
  s.vectorize(lane);
  s.parallel(s.fuse({loops[0], channels}));

  loops = own_loops(s, profile.channel_peaks);
  s.vectorize(s.split(s.split(loops.back(), tile_.width()).second, tile_.lanes).second);
  s.parallel(s.split(loops[0], task_channels).first);
  for (const Tensor& stage : {profile.filter_peaks, profile.negligible}) {
    loops = own_loops(s, stage);
    const auto [panel, filter] = s.split(loops[0], tile_.width());
    s.reorder({loops[1], loops[2], loops[3], filter});
    unroll_vectors(s, filter, tile_.lanes);
    s.parallel(panel);
  }
}

}  // namespace tw::cpu
