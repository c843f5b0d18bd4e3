#include "strategy/cpu/packing.h"

#include <algorithm>

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "lower/transpose_tiles.h"
#include "strategy/accesses.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// Steps of the depth in one task, where panels are packed whole.
constexpr std::int64_t task_steps = 512;

/// The shuffles that turn a vector cost about as much as this many operations.
constexpr double turning_operations = 8;

/// Undefined if the element reads nothing.
Expr largest_load(const Expr& element) {
  const auto size = [](const Expr& load) { return typical(product(load->tensor.shape())); };
  Expr largest;
  visit(element, [&](const Expr& node) {
    if (node->kind == Kind::Load && (!largest.defined() || size(node) > size(largest)))
      largest = node;
  });
  return largest;
}

/// The axes of a stage, but its last, that together run through the memory of its source. They are
/// in the order of that memory.
std::vector<int> run_of(const Definition& stage) {
  std::vector<int> run;
  std::optional<std::int64_t> length = 1;
  const auto continues = [&](const Expr& axis) {
    return !is_constant(axis->extent, 1) && stride_along(stage.value, axis) == length;
  };
  while (length > 0) {
    const auto next = std::find_if(stage.axes.begin(), stage.axes.end() - 1, continues);
    if (next == stage.axes.end() - 1) break;
    run.insert(run.begin(), static_cast<int>(next - stage.axes.begin()));
    length = as_integer((*next)->extent * *length);
  }
  return run;
}

}  // namespace

std::optional<std::int64_t> stride_along(const Expr& element, const Expr& axis) {
  const Expr load = largest_load(element);
  if (!load.defined()) return std::nullopt;
  const auto stride = linear_stride(simplify(element_offset(load->tensor, load->args)), axis);
  return stride ? as_integer(*stride) : std::nullopt;
}

std::vector<std::optional<std::int64_t>> depth_strides(Draft& draft, ValueId weights,
                                                       const Product& p) {
  const Indices k = te::axes_of(p.depth);
  const Indices i = te::axes_of({p.batches, p.columns});
  const Expr weight = draft.read(weights, p.weight_at(i[0], k, i[1]));
  std::vector<std::optional<std::int64_t>> strides;
  for (const Expr& axis : k) strides.push_back(stride_along(weight, axis));
  return strides;
}

bool runs_along_depth(Draft& draft, ValueId weights, const Product& p) {
  return !draft.is_foldable(weights) && std::ranges::count(depth_strides(draft, weights, p), 1) > 0;
}

Tensor make_turned_panels(const Tile& tile, const Shape& outer, const Shape& depth,
                          const Expr& columns, const Weight& weight) {
  const Expr padded = tile.padded(columns);
  const bool is_ragged = !can_prove(padded == columns);
  const auto element = [&](const Indices& at, const Indices& k, const Expr& column) {
    const Expr value = weight(at, k, is_ragged ? min(column, columns - 1) : column);
    return cast(sum_type(value.dtype()), value);
  };
  const Tensor all = lay_out(tile, outer, depth, columns, element);
  Definition definition = *all->definition;
  const Expr& panel = definition.axes[outer.size()];
  definition.where =
      simplify(panel * tile.vectors + definition.axes.back() / tile.lanes < padded / tile.lanes);
  return te::define(std::move(definition), all.name());
}

void schedule_packing(Schedule& s, const Tensor& panels, std::optional<Loop> at,
                      const Target& target) {
  if (at) s.compute_at(panels, *at);
  const Definition definition = definition_of(s, panels);
  const std::vector<int> run = run_of(definition);
  if (run.empty())
    return at ? vectorize_stage(s, panels, target) : schedule_nest(s, nest_of(s, panels), target);

  const std::vector<Loop> loops = own_loops(s, panels);
  const std::int64_t lanes = std::min(vector_lanes(s, panels, target), max_tile_side);
  const auto [vector, lane] = s.split(loops.back(), lanes);
  std::vector<Loop> outer;
  for (int axis = 0; axis + 1 < std::ssize(loops); ++axis) {
    if (std::ranges::count(run, axis) == 0) outer.push_back(loops[axis]);
  }
  outer.push_back(vector);
  std::vector<Loop> inner;
  for (const int axis : run) inner.push_back(loops[axis]);
  std::vector<Loop> order = outer;
  order.insert(order.end(), inner.begin(), inner.end());
  order.push_back(lane);
  s.reorder(order);
  const Loop steps = s.fuse(inner);
  s.vectorize(lane);
  const double vectors = count_points(definition) / static_cast<double>(lanes);
  if (at || !repays_threads(vectors * turning_operations)) return;
  outer.push_back(s.split(steps, task_steps).first);
  s.parallel(s.fuse(outer));
}

Tensor source_of(const Tensor& stage) {
  const Expr load = largest_load(stage->definition->value);
  const auto is_chosen = [](const Expr& index) { return index->reads_memory; };
  if (!load.defined() || !te::is_input(load->tensor) || std::ranges::any_of(load->args, is_chosen))
    return {};
  return load->tensor;
}

}  // namespace tw::cpu
