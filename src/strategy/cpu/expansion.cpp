#include "strategy/cpu/expansion.h"

#include <algorithm>

#include "ir/scalar.h"
#include "schedule/decisions.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/packing.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// A deeper product takes so long that the memory it writes to does not matter.
constexpr std::int64_t max_depth = 128;

/// Neighbouring bands both compute the rows between them, which may add this share of the work.
constexpr double max_overlap = 0.2;

/// For the same reason, threads do not make a band thinner than this.
constexpr std::int64_t min_band_rows = 4;

/// Up to this depth, writing and reading the band counts for more than the shape of the tile.
constexpr std::int64_t max_shallow_depth = 48;

std::int64_t depth_of(const Convolution& conv) {
  return typical(product(conv.window) * conv.channels);
}

/// A shallow product gets as few channels as will do, so that the rows under a window stay close.
Tile expansion_tile(const Convolution& first, const Target& target) {
  const std::int64_t lines = target.machine.lines_per_broadcast;
  const std::int64_t width =
      depth_of(first) <= max_shallow_depth ? lines * cache_line / 4 : typical(first.filters);
  return best_tile(target, DType::Float32, first.output[1], first.filters, false, 1, width);
}

std::int64_t overlap_rows(const Convolution& depthwise) {
  return (typical(depthwise.window[0]) - 1) * depthwise.dilations[0] + 1 - depthwise.strides[0];
}

/// A band shares the cache with the inputs and outputs that stream past it.
std::int64_t rows_in_band(const Convolution& first, const Convolution& depthwise, const Tile& tile,
                          const Target& target) {
  const std::int64_t row_bytes = typical(first.output[1]) * tile.width() * 4;
  const std::int64_t fit = target.private_cache() / 3 / row_bytes;
  return std::max<std::int64_t>((fit - overlap_rows(depthwise)) / depthwise.strides[0], 1);
}

}  // namespace

bool is_expansion(const Convolution& first, const Convolution& second, const Target& target) {
  if (first.groups != 1 || share_computed(first) < 1 || !second.is_depthwise() ||
      !as_integers(second.window) || !is_constant(second.filters, 1))
    return false;
  const std::int64_t image_bytes = typical(product(first.output) * first.filters) * 4;
  const std::int64_t band =
      rows_in_band(first, second, expansion_tile(first, target), target) * second.strides[0];
  return image_bytes > target.private_cache() / 2 && depth_of(first) <= max_depth &&
         static_cast<double>(overlap_rows(second)) <= max_overlap * static_cast<double>(band);
}

Expansion::Expansion(Draft& draft, const Convolution& depthwise)
    : first(draft.graph(), draft.anchor(0)), tile(expansion_tile(first, draft.target())) {
  const Expr& rows = depthwise.output[0];
  const std::int64_t band_rows = decide_size(
      "rows in a band", rows_in_band(first, depthwise, tile, draft.target()), typical(rows));
  const Expr least = max(ceil_div(rows, band_rows), 1);
  bands = count_parts(max(least, rows / min_band_rows),
                      first.batch * ceil_div(first.filters, tile.width()), least,
                      (first.flops + depthwise.flops) / tile.lanes);
  const Factors factors(draft, draft.anchor());
  auto [p, left] = direct_product(draft, first, factors);
  preparations_ = left.preparations;
  if (left.traffic.stages_rows) preparations_.push_back(stage_rows(left, p, factors));
  panels_ = pack_panels(draft, first.weights, p, tile, factors);
  const Shape& shape = draft.graph()[first.result].shape;
  const Term term = [&, &left = left](const Indices& i, const Indices& k) {
    const Expr row = flatten_index(std::span(i).first(3), std::span(shape).first(3));
    return left.read(0, row, k) * read_panels(panels_.factors(), {0}, k, i[3]);
  };
  sums_ = sum_over(shape, p.depth, term, "expansion_sums");
  const auto element = [&, &p = p](const Indices& i) {
    return draft.forward(first.result, {i, panels_.scaled(sums_(i), 0, p, i[3])}, depthwise.data)
        .value;
  };
  result = te::compute(shape, element, "expanded");
}

void Expansion::compute_at(Schedule& s, Loop task, const Target& target) const {
  s.compute_at(result, task);
  const std::vector<Loop> loops = own_loops(s, result);
  schedule_product(s, {result, sums_, {}, {loops[0], loops[1], loops[2]}, loops[3]}, {tile});
  if (panels_.stage.defined() && panels_.stored.defined()) {
    panels_.decode_at(s, task, tile);
  } else if (panels_.stage.defined()) {
    schedule_packing(s, panels_.stage, std::nullopt, target);
  }
  schedule_whole(s, preparations_, target);
}

}  // namespace tw::cpu
