#include "strategy/cpu/expansion.h"

#include <algorithm>

#include "ir/scalar.h"
#include "schedule/decisions.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// A deeper product takes so long that the memory it writes to does not matter.
constexpr std::int64_t max_depth = 128;

/// Neighbouring bands both compute the rows between them, which may add this share of the work.
constexpr double max_overlap = 0.2;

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

/// The same, but a few tasks are made an even number, so that no thread is left with the last.
std::int64_t rows_in_task(const Convolution& first, const Convolution& depthwise, const Tile& tile,
                          const Target& target) {
  const std::int64_t most = rows_in_band(first, depthwise, tile, target);
  const std::int64_t rows = typical(depthwise.output[0]);
  const std::int64_t bands = ceil_div(rows, most);
  const std::int64_t tasks =
      smallest(first.batch) * bands * ceil_div(typical(first.filters), tile.width());
  return is_lopsided(tasks) ? ceil_div(rows, bands + 1) : most;
}

}  // namespace

bool is_expansion(const Convolution& first, const Convolution& second, const Target& target) {
  if (first.groups != 1 || !second.is_depthwise() || !is_constant(second.filters, 1)) return false;
  const std::int64_t image_bytes = typical(product(first.output) * first.filters) * 4;
  const std::int64_t band =
      rows_in_band(first, second, expansion_tile(first, target), target) * second.strides[0];
  return image_bytes > target.private_cache() / 2 && depth_of(first) <= max_depth &&
         static_cast<double>(overlap_rows(second)) <= max_overlap * static_cast<double>(band);
}

Expansion::Expansion(Draft& draft, const Convolution& depthwise)
    : first(draft.graph(), draft.anchor(0)),
      tile(expansion_tile(first, draft.target())),
      band_rows(decide_size("rows in a band", rows_in_task(first, depthwise, tile, draft.target()),
                            typical(depthwise.output[0]))) {
  Product p = as_product(draft, first);
  preparations_ = p.preparations;
  if (p.stages_left) {
    const auto element = [&](const Indices& i) { return p.left(0, i[0], {i[1]}); };
    const Tensor left = te::compute({p.rows, p.depth[0]}, element, "left");
    preparations_.push_back(left);
    p.left = [left](const Expr&, const Expr& row, const Indices& k) { return left(row, k[0]); };
  }
  const Tensor panels = draft.packed(first.weights, [&](const Tensor& source) {
    return make_panels(tile, {}, p.depth, p.columns,
                       [&](const Indices&, const Indices& k, const Expr& column) {
                         return source(p.weight_at(0, k, column));
                       });
  });
  const Shape& shape = draft.graph()[first.result].shape;
  const auto sum = [&](const Indices& i) {
    Indices k;
    for (const Expr& extent : p.depth) k.push_back(te::reduce_axis(extent));
    const Expr row = flatten_index(std::span(i).first(3), std::span(shape).first(3));
    return te::sum(p.left(0, row, k) * read_panels(panels, {}, k, i[3]), k);
  };
  sums_ = te::compute(shape, sum, "expansion_sums");
  const auto element = [&](const Indices& i) {
    return draft.forward(first.result, {i, sums_(i)}, depthwise.data).value;
  };
  result = te::compute(shape, element, "expanded");
}

void Expansion::compute_at(Schedule& s, Loop task, const Target& target) const {
  s.compute_at(result, task);
  const std::vector<Loop> loops = own_loops(s, result);
  const auto [tiles, row] = s.split(loops[2], tile.rows, Tail::Balance);
  schedule_tile(s, result, row, loops[3], sums_, tiles, tile);
  for (const Tensor& stage : preparations_) schedule_nest(s, nest_of(s, stage), target);
}

}  // namespace tw::cpu
