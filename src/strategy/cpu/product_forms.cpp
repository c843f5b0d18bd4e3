#include "strategy/cpu/product_forms.h"

#include <algorithm>
#include <numeric>

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "schedule/decisions.h"
#include "schedule/factors.h"
#include "strategy/cpu/tile.h"
#include "strategy/estimate.h"
#include "target/multipliers.h"

namespace tw::cpu {
namespace {

/// Below these, a tile would not repay its code.
constexpr std::int64_t min_depth = 8;
constexpr std::int64_t min_columns = 4;
constexpr std::int64_t max_operations = 12;

/// So few rows do not repay packing the weights.
constexpr std::int64_t few_rows = 8;

constexpr std::int64_t max_growth = 10;

// For one vector, in cycles.
constexpr double copy_cycles = 2;
constexpr double turn_cycles = 8;

bool any_uses(const std::vector<Expr>& exprs, const Expr& axis) {
  return std::ranges::any_of(exprs, [&](const Expr& expr) { return uses(expr, axis); });
}

/// The form for few rows, if the weights are large enough to need it.
std::optional<Contraction::Form> few_rows_form(const Contraction& c, const ScheduleState& state,
                                               const Target& target, Assumptions& assumptions) {
  const Expr& column = c.axes[c.column];
  const Expr rows = c.count(c.rows);
  const auto is_regular = [&](const Expr& load) {
    return std::ranges::none_of(load->args, [](const Expr& i) { return i->reads_memory; }) &&
           std::ranges::none_of(c.axes, [&](const Expr& axis) { return c.slides(load, axis); });
  };
  const auto is_large = [&](const Expr& load) { return uses(load, c.depth.back()); };
  const auto weight = std::ranges::max_element(
      c.weights, {}, [](const Expr& load) { return typical(product(load->tensor.shape())); });
  // A formula is better computed row by row inside its reader, which the general rules do.
  if (c.grouped != none || !is_large(*weight) || std::ranges::none_of(c.others, is_large) ||
      state.find((*weight)->tensor) >= std::ssize(state.inputs) ||
      !std::ranges::all_of(c.weights, is_regular) || !std::ranges::all_of(c.others, is_regular) ||
      smallest(rows) > few_rows) {
    return std::nullopt;
  }
  const std::int64_t bytes = typical(c.sizes[c.column]) * size_of(weight->dtype());
  const bool streams = is_contiguous(*weight, column) && bytes > 4L * cache_line &&
                       (!as_integer(c.sizes[c.column] * c.steps()) ||
                        bytes * typical(c.steps()) > target.machine.first_cache.bytes());
  const bool dots = is_contiguous(*weight, c.depth.back()) &&
                    typical(c.depth.back()->extent) >= std::max(smallest(rows), 4L) * steps_per_dot;
  // Without a loop over the rows, more of the streams' loads are under way at once.
  if (streams && rows->kind == Kind::Var && assumptions.holds(rows == 1))
    return Contraction::Form::Streams;
  if ((!streams && !dots) || !assumptions.holds(rows <= few_rows)) return std::nullopt;
  return streams ? Contraction::Form::Streams : Contraction::Form::Dots;
}

/// The cycles that tiles take for one result, if they can compute it.
std::optional<double> tile_cycles(const Contraction& c, const Definition& definition,
                                  const Target& target) {
  const Expr& column = c.axes[c.column];
  const std::int64_t rows = typical(c.sizes[c.row]);
  const std::int64_t columns = typical(c.sizes[c.column]);
  const auto steps = static_cast<double>(typical(c.steps()));
  if (!any_uses(c.others, c.axes[c.row]) ||
      (c.is_turned() && (std::min(rows, columns) < min_columns || steps < 2 * min_depth))) {
    return std::nullopt;
  }
  const Decider untuned;
  const Tile tile = best_tile(target, sum_type(definition.value.dtype()), c.sizes[c.row],
                              c.sizes[c.column], true);
  const auto lanes = static_cast<double>(tile.lanes);
  double cycles =
      steps * tile.cycles(target.machine, rows, columns) / static_cast<double>(rows * columns);
  for (const Expr& load : c.weights) {
    const bool is_along = is_contiguous(load, column);
    if (c.panel_order(load)) {
      cycles += steps * (is_along ? copy_cycles : turn_cycles) / lanes /
                static_cast<double>(typical(c.count(c.rows)));
    } else if (is_along) {
      // Its vectors straddle cache lines, and open ones end in masks.
      cycles *= as_integer(c.sizes[c.column]) ? 1.2 : 1.5;
    } else {
      return std::nullopt;
    }
  }
  visit(definition.value, [&](const Expr& node) {
    if (node->kind == Kind::Select && uses(node->args[0], column)) cycles *= 2;
  });
  if (c.is_turned()) cycles += c.row + 1 == std::ssize(c.axes) ? turn_cycles / lanes : 1;
  return cycles;
}

}  // namespace

bool Assumptions::holds(const Expr& condition) {
  const Expr simple = simplify(condition);
  if (const auto known = as_integer(simple)) return *known != 0;
  if (!is_among(simple, asked)) asked.push_back(simple);
  return assumed.defined() && same(simple, assumed);
}

Contraction::Contraction(const Definition& definition, int column, int row)
    : axes(definition.axes), depth(definition.reduction->axes), column(column), row(row) {
  for (const Expr& axis : axes) sizes.push_back(axis->extent);
  const auto without_groups = [&](const Expr& node) {
    for (const int axis : {column, row}) {
      if (axis == none || node->kind != Kind::Div || !same(node->args[0], axes[axis])) continue;
      const std::int64_t size = as_integer(node->args[1]).value_or(0);
      if (grouped != none || size < min_columns || !can_prove(sizes[axis] % size == 0)) continue;
      grouped = axis;
      sizes[axis] = size;
      return variable("group");
    }
    return node;
  };
  visit(transform(simplify(definition.value), without_groups), [&](const Expr& node) {
    if (node->kind == Kind::Load) (uses(node, axes[column]) ? weights : others).push_back(node);
  });
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const bool is_batch = any_uses(weights, axes[axis]) || is_constant(sizes[axis], 1);
    if (axis != column) (is_batch ? batches : rows).push_back(axis);
  }
  if (std::erase(rows, row) > 0) {
    rows.push_back(row);
  } else {
    this->row = none;
  }
}

Expr Contraction::count(const std::vector<int>& some) const {
  Expr total = 1;
  for (const int axis : some) total = total * sizes[axis];
  return simplify(total);
}

Expr Contraction::steps() const {
  Expr total = 1;
  for (const Expr& axis : depth) total = total * axis->extent;
  return simplify(total);
}

int Contraction::word_axis() const {
  const auto longest = std::ranges::max_element(depth.rbegin(), depth.rend(), {},
                                                [](const Expr& k) { return typical(k->extent); });
  return static_cast<int>(form == Form::Tiles ? depth.rend() - longest : std::ssize(depth)) - 1;
}

bool Contraction::slides(const Expr& load, const Expr& axis) const {
  return std::ranges::any_of(load->args, [&](const Expr& index) {
    const auto stride = [&](const Expr& along) { return linear_stride(index, along).value_or(1); };
    const auto overlaps = [&](const Expr& k) {
      return uses(index, k) && !can_prove(stride(k) * k->extent <= stride(axis)) &&
             !can_prove(stride(axis) * axis->extent <= stride(k));
    };
    return uses(index, axis) && std::ranges::any_of(depth, overlaps);
  });
}

std::optional<std::vector<int>> Contraction::panel_order(const Expr& load) const {
  const auto reads_it = [&](const Expr& other) { return same(other->tensor, load->tensor); };
  const auto is_column = [&](const Expr& index) { return same(index, axes[column]); };
  const auto varies = [&](const Expr& index) { return uses(index, axes[column]); };
  const auto& source = load->tensor->definition;
  if (std::ranges::count_if(weights, reads_it) > 1 || (source && source->body) ||
      std::ranges::count_if(load->args, varies) > 1 ||
      std::ranges::none_of(load->args, is_column)) {
    return std::nullopt;
  }
  // The axes follow the loops over the depth.
  std::vector<int> order(load->tensor.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int axis) {
    const auto is_used = [&](const Expr& k) { return uses(load->args[axis], k); };
    if (is_column(load->args[axis])) return std::ssize(depth) + 1;
    return depth.rend() - std::find_if(depth.rbegin(), depth.rend(), is_used);
  });
  return order;
}

bool outgrows_source(const Expr& element, const Indices& axes) {
  double points = 1;
  for (const Expr& axis : axes)
    points *= uses(element, axis) ? static_cast<double>(typical(axis->extent)) : 1;
  std::int64_t largest = 0;
  visit(element, [&](const Expr& node) {
    if (node->kind == Kind::Load)
      largest = std::max(largest, typical(product(node->tensor.shape())));
  });
  return points > static_cast<double>(max_growth * largest);
}

bool is_contiguous(const Expr& load, const Expr& axis) {
  return is_constant(linear_stride(element_offset(load->tensor, load->args), axis).value_or(0), 1);
}

std::optional<Contraction> find_contraction(const ScheduleState& state, TensorId id,
                                            const Target& target, Assumptions& assumptions) {
  const Definition& definition = *state.stages[id].definition;
  const auto& reduction = definition.reduction;
  if (!reduction || state.stages[id].tensor.dtype() == DType::Bool ||
      !is_constant(reduction->where, 1) || !is_constant(definition.where, 1) ||
      reduction->identity->reads_memory || reduction->combine->reads_memory ||
      count_operations(definition.value) > max_operations) {
    return std::nullopt;
  }
  std::optional<Contraction> best;
  double least = 0;
  for (int column = static_cast<int>(definition.axes.size()) - 1; column >= 0; --column) {
    Contraction c(definition, column);
    if (c.weights.empty() || c.others.empty() || typical(c.steps()) < min_depth ||
        typical(c.sizes[column]) < min_columns) {
      continue;
    }
    if (const auto form = few_rows_form(c, state, target, assumptions)) {
      c.form = *form;
      if (!c.rows.empty()) c.row = c.rows.back();
      return c;
    }
    for (int row = static_cast<int>(c.axes.size()) - 1; row >= 0; --row) {
      const Contraction tiled(definition, column, row);
      const auto cycles = tiled.row == none ? std::nullopt : tile_cycles(tiled, definition, target);
      // Later axes lie closer in memory, so an earlier one has to gain more than a little.
      if (cycles && (!best || *cycles < 0.95 * least))
        std::tie(best, least) = std::pair(tiled, *cycles);
    }
  }
  return best;
}

const Multiplier* find_multiplier(const Definition& sums, const Contraction& c,
                                  const Target& target) {
  if (!is_sum_of_products(sums) || !is_constant(sums.reduction->identity, 0) || c.grouped != none)
    return nullptr;
  Expr rows = narrow_factor(sums, 0).narrow;
  Expr weights = narrow_factor(sums, 1).narrow;
  if (uses(rows, c.axes[c.column])) std::swap(rows, weights);
  const auto has_weights_along = [&](int axis) { return uses(weights, c.axes[axis]); };
  bool suits = has_weights_along(c.column) && std::ranges::none_of(c.rows, has_weights_along) &&
               !uses(rows, c.axes[c.column]) && (c.row == none || uses(rows, c.axes[c.row]));
  int bytes = 0;
  for (const Expr& factor : {rows, weights}) {
    bytes = std::max(bytes, is_integer(factor.dtype()) ? size_of(factor.dtype()) : 4);
    suits = suits && (factor->kind == Kind::Load || !outgrows_source(factor, all_axes(sums)));
    // Any other window would be stored once for each of its positions.
    visit(factor, [&](const Expr& node) {
      const auto slides = [&](const Expr& axis) { return c.slides(node, axis); };
      if (node->kind == Kind::Load && std::ranges::any_of(c.axes, slides))
        suits = suits && same(node, factor) && is_among(c.depth[c.word_axis()], node->args);
    });
  }
  if (!suits) return nullptr;
  if (sums.value.dtype() == DType::Float32) {
    const bool is_costly = same(c.weights[0]->tensor, c.others[0]->tensor) ||
                           !std::ranges::all_of(sums.value->args, is_plain_load);
    return is_costly && c.form == Contraction::Form::Tiles ? &fastest_multiplier(target) : nullptr;
  }
  if (sums.value.dtype() != DType::Int32 || bytes > 2) return nullptr;
  const Multiplier& multiplier =
      fastest_multiplier(target, {bytes == 1 ? DType::Int8 : DType::Int16});
  // Lanes along the depth would each test for its end.
  const bool is_ragged = !can_prove(c.depth.back()->extent % multiplier.k == 0);
  return c.form == Contraction::Form::Dots && is_ragged ? nullptr : &multiplier;
}

}  // namespace tw::cpu
