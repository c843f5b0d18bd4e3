#include "strategy/cpu/contractions.h"

#include <algorithm>
#include <numeric>

#include "ir/polynomial.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "schedule/decisions.h"
#include "strategy/accesses.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/tile.h"
#include "strategy/cpu/transposes.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// Below these, a tile would not repay its code.
constexpr std::int64_t min_depth = 8;
constexpr std::int64_t min_columns = 4;
constexpr std::int64_t max_operations = 12;

/// With fewer columns or steps, turning an operand costs more than it saves.
constexpr std::int64_t min_turned = 256;

/// The columns are the last axis.
struct Contraction {
  Tensor sums;
  Indices axes;
  int row_axis = none;
  std::vector<Expr> weights;  ///< The loads that vary along the columns.
  std::vector<Expr> others;
  std::int64_t depth = 1;

  int column_axis() const { return static_cast<int>(axes.size()) - 1; }
  std::int64_t size(int axis) const { return typical(axes[axis]->extent); }
};

bool is_contiguous(const Expr& load, const Expr& axis) {
  return is_constant(linear_stride(element_offset(load->tensor, load->args), axis).value_or(0), 1);
}

/// The order of axes that puts the columns last, if a load's tensor can be cut into panels.
std::optional<std::vector<int>> panel_order(const Contraction& c, const Expr& load) {
  const auto reads_it = [&](const Expr& other) { return same(other->tensor, load->tensor); };
  const auto& source = load->tensor->definition;
  if (std::ranges::count_if(c.weights, reads_it) > 1 || (source && source->body))
    return std::nullopt;
  std::vector<int> order;
  int columns = none;
  for (int axis = 0; axis < load->tensor.rank(); ++axis) {
    if (columns == none && same(load->args[axis], c.axes.back())) {
      columns = axis;
    } else if (uses(load->args[axis], c.axes.back())) {
      return std::nullopt;
    } else {
      order.push_back(axis);
    }
  }
  order.push_back(columns);
  return order;
}

std::optional<Contraction> recognize(const Stage& stage) {
  const Definition& definition = *stage.definition;
  if (!definition.reduction || definition.axes.size() < 2 || stage.tensor.dtype() == DType::Bool ||
      !is_constant(definition.reduction->where, 1) ||
      count_operations(definition.value) > max_operations) {
    return std::nullopt;
  }
  Contraction c{stage.tensor, definition.axes};
  for (const Expr& axis : definition.reduction->axes) {
    c.depth = std::min(c.depth * std::min(typical(axis->extent), 1L << 20), 1L << 20);
  }
  visit(simplify(definition.value), [&](const Expr& node) {
    if (node->kind == Kind::Load)
      (uses(node, c.axes.back()) ? c.weights : c.others).push_back(node);
  });
  for (int axis = 0; axis < c.column_axis(); ++axis) {
    const auto varies = [&](const Expr& load) { return uses(load, c.axes[axis]); };
    const bool is_better =
        c.size(axis) >
        (c.row_axis == none ? 1 : std::min<std::int64_t>(c.size(c.row_axis), 16) - 1);
    if (is_better && std::ranges::any_of(c.others, varies) &&
        std::ranges::none_of(c.weights, varies)) {
      c.row_axis = axis;
    }
  }
  const auto suits = [&](const Expr& load) {
    return is_contiguous(load, c.axes.back()) || panel_order(c, load);
  };
  if (c.row_axis == none || c.weights.empty() || !std::ranges::all_of(c.weights, suits) ||
      c.depth < min_depth || c.size(c.column_axis()) < min_columns) {
    return std::nullopt;
  }
  return c;
}

/// The only reader, if it takes each sum where it lies, and so can while that is in a register.
std::optional<Tensor> find_epilogue(const Schedule& s, TensorId id) {
  const std::vector<TensorId> readers = state_of(s).consumers(id);
  if (state_of(s).is_output(id) || readers.size() != 1) return std::nullopt;
  const Tensor& reader = state_of(s).stages[readers[0]].tensor;
  if (!is_read_in_place(s, state_of(s).stages[id].tensor, reader)) return std::nullopt;
  return reader;
}

/// As `accumulate_at`, for rows that lie along any axis.
void accumulate(Schedule& s, const Contraction& c, const Tensor& sums, Loop at, const Tile& tile) {
  s.compute_at(sums, at);
  std::vector<Loop> order = own_loops(s, sums);
  const Loop row = order[c.row_axis];
  const Loop column = order[c.column_axis()];
  const Definition& definition = definition_of(s, sums);
  const std::int64_t last = as_integer(definition.reduction->axes.back()->extent).value_or(1);
  // LLVM regroups unrolled sums of integers, and then runs out of registers.
  const auto [steps, step] =
      s.split(order.back(), decide_unrolling(last, is_float(sums.dtype()) ? std::gcd(last, 4) : 1));
  order.back() = steps;
  std::erase_if(order, [&](Loop loop) { return loop.id == row.id || loop.id == column.id; });
  order.insert(order.end(), {step, row, column});
  s.reorder(order);
  s.unroll(step);
  unroll_tile(s, row, column, tile);
}

/// Copies each operand whose rows lie side by side, as in the product of a transpose, so that a
/// tile's steps do not each touch a new line. Gives the copies.
std::vector<Tensor> turn_operands(Schedule& s, const Contraction& c, const Tensor& sums,
                                  const Target& target) {
  std::vector<Tensor> copies;
  for (const Expr& load : c.others) {
    const Tensor& source = load->tensor;
    const Definition& reader = definition_of(s, sums);
    if (source.rank() < 2 || !same(load->args.back(), c.axes[c.row_axis]) ||
        !uses(load->args.end()[-2], reader.reduction->axes.back()) ||
        loads_of(source, reader).size() > 1 || (source->definition && source->definition->body)) {
      continue;
    }
    std::vector<int> order(source.rank());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.back(), order.end()[-2]);
    copies.push_back(s.cache_read(source, {sums}, order));
    const Nest nest = nest_of(s, copies.back());
    if (!schedule_transpose(s, nest, target)) schedule_nest(s, nest, target);
  }
  return copies;
}

/// Gives the stages that it adds.
std::vector<Tensor> schedule(Schedule& s, const Contraction& c, const Tensor& host,
                             const Tensor& sums, const Target& target) {
  const Tile tile =
      best_tile(target, sum_type(sums.dtype()), c.axes[c.row_axis]->extent, c.axes.back()->extent);
  const std::vector<Loop> loops = own_loops(s, host);
  std::vector<Loop> outer;  // Those along which the weights change.
  std::vector<Loop> inner;
  std::int64_t panels = ceil_div(c.size(c.column_axis()), tile.width());
  std::int64_t tiles = ceil_div(c.size(c.row_axis), tile.rows);
  for (int axis = 0; axis < c.column_axis(); ++axis) {
    if (axis == c.row_axis) continue;
    const bool varies =
        std::ranges::any_of(c.weights, [&](const Expr& load) { return uses(load, c.axes[axis]); });
    (varies ? outer : inner).push_back(loops[axis]);
    std::int64_t& count = varies ? panels : tiles;
    count = std::min(count * std::min(c.size(axis), 1L << 20), 1L << 20);
  }
  const auto [row_tile, row] = s.split(loops[c.row_axis], tile.rows, Tail::Balance);
  const auto [panel, column] = s.split(loops.back(), tile.width());
  inner.push_back(row_tile);
  outer.push_back(panel);

  // A task packs a panel, which stays in its cache while all rows pass. Where the panels are few,
  // they are all packed first, and a task takes rows.
  const bool by_panels = decide("panels first", panels >= min_tasks || panels >= tiles);
  if (!by_panels) std::swap(outer, inner);
  std::vector<Loop> order = outer;
  order.insert(order.end(), inner.begin(), inner.end());
  order.insert(order.end(), {row, column});
  s.reorder(order);
  const Loop task = s.fuse(outer);
  const double operations = count_points(definition_of(s, sums));
  if (!as_integers(host.shape()) || repays_threads(operations / static_cast<double>(tile.lanes)))
    s.parallel(task);
  unroll_tile(s, row, column, tile);
  accumulate(s, c, sums, inner.back(), tile);

  std::vector<Tensor> copies;
  if (c.size(c.column_axis()) >= min_turned && c.depth >= min_turned)
    copies = turn_operands(s, c, sums, target);
  for (const Expr& load : c.weights) {
    const auto axes = panel_order(c, load);
    if (!axes || (is_contiguous(load, c.axes.back()) && !decide("pack", tiles >= 3))) continue;
    copies.push_back(s.cache_read(load->tensor, {sums}, *axes, tile.width()));
    if (by_panels) {
      s.compute_at(copies.back(), task);
      vectorize_stage(s, copies.back(), target);
    } else {
      schedule_nest(s, nest_of(s, copies.back()), target);
    }
  }
  return copies;
}

}  // namespace

std::set<TensorId> schedule_contractions(Schedule& s, const Target& target) {
  std::set<TensorId> done;
  for (const TensorId id : std::vector(state_of(s).order)) {
    const std::optional<Contraction> c = recognize(state_of(s).stages[id]);
    if (!c) continue;
    std::optional<Tensor> epilogue = find_epilogue(s, id);
    if (epilogue && done.contains(state_of(s).find(*epilogue))) epilogue.reset();
    const Tensor host = epilogue.value_or(c->sums);
    const Tensor sums = epilogue ? c->sums : s.cache_write(c->sums);
    std::vector<Tensor> stages = schedule(s, *c, host, sums, target);
    stages.insert(stages.end(), {host, sums});
    for (const Tensor& stage : stages) done.insert(state_of(s).find(stage));
  }
  return done;
}

}  // namespace tw::cpu
