#include "strategy/cpu/contractions.h"

#include <algorithm>
#include <numeric>

#include "ir/polynomial.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "schedule/decisions.h"
#include "strategy/accesses.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/product_loops.h"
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
  Expr depth = 1;
  for (const Expr& axis : definition.reduction->axes) depth = depth * axis->extent;
  if (c.row_axis == none || c.weights.empty() || !std::ranges::all_of(c.weights, suits) ||
      typical(depth) < min_depth || c.size(c.column_axis()) < min_columns) {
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

/// Copies each operand whose rows lie side by side, as in the product of a transpose, so that a
/// tile's steps do not each touch a new line.
void turn_operands(Schedule& s, const Contraction& c, const Tensor& sums, const Target& target) {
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
    const Nest nest = nest_of(s, s.cache_read(source, {sums}, order));
    if (!schedule_transpose(s, nest, target)) schedule_nest(s, nest, target);
  }
}

void schedule(Schedule& s, const Contraction& c, const Tensor& host, const Tensor& sums,
              const Target& target) {
  const std::vector<Loop> loops = own_loops(s, host);
  ProductNest nest{host, sums, {}, {}, loops.back(), c.row_axis - sums.rank()};
  Product p{1, c.axes[c.row_axis]->extent, c.axes.back()->extent};
  for (const Expr& axis : definition_of(s, sums).reduction->axes) p.depth.push_back(axis->extent);
  Expr runs = 1;  // Of rows, each of which is tiled by itself.
  for (int axis = 0; axis < c.column_axis(); ++axis) {
    if (axis == c.row_axis) continue;
    const bool varies =
        std::ranges::any_of(c.weights, [&](const Expr& load) { return uses(load, c.axes[axis]); });
    (varies ? nest.batches : nest.rows).push_back(loops[axis]);
    Expr& count = varies ? p.batches : runs;
    count = count * c.axes[axis]->extent;
  }
  nest.rows.push_back(loops[c.row_axis]);
  const Traffic traffic{.row_elements = p.steps(), .packs_weights = true};
  Blocking b = choose_tile(target, p, traffic, sum_type(sums.dtype()));
  if (nest.rows.size() > 1 || nest.row_axis != -2) b.slab.reset();
  if (nest.rows.size() > 1) p.rows = runs * ceil_div(p.rows, b.tile.rows) * b.tile.rows;
  b = choose_blocks(target, p, traffic, sum_type(sums.dtype()), b);

  if (c.size(c.column_axis()) >= min_turned && typical(p.steps()) >= min_turned)
    turn_operands(s, c, sums, target);
  std::vector<Tensor> panels;
  for (const Expr& load : c.weights) {
    const auto axes = panel_order(c, load);
    const bool is_reused = typical(p.rows) > 2 * b.tile.rows;
    if (axes && (!is_contiguous(load, c.axes.back()) || decide("pack", is_reused)))
      panels.push_back(s.cache_read(load->tensor, {sums}, *axes, b.tile.width()));
  }
  const Loop piece = schedule_product(s, nest, b, p.rows).piece;
  for (const Tensor& stage : panels) {
    if (b.own_panels) {
      s.compute_at(stage, piece);
      vectorize_stage(s, stage, target);
    } else {
      schedule_nest(s, nest_of(s, stage), target);
    }
  }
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
    done.insert({id, state_of(s).find(host)});
    auto added = static_cast<TensorId>(state_of(s).stages.size());
    schedule(s, *c, host, epilogue ? c->sums : s.cache_write(c->sums), target);
    for (; added < std::ssize(state_of(s).stages); ++added) done.insert(added);
  }
  return done;
}

}  // namespace tw::cpu
