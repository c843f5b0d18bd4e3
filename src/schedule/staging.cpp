#include "schedule/staging.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/simplify.h"
#include "schedule/steps.h"

namespace tw {
namespace {

constexpr std::int64_t max_panel = 1 << 14;

void replace_loads(ScheduleState& state, TensorId reader, const Tensor& tensor,
                   const std::function<Expr(const Indices&)>& element) {
  const ExprFunction replace = [&](const Expr& node) {
    return node->kind == Kind::Load && same(node->tensor, tensor) ? element(node->args) : node;
  };
  state.redefine(reader, map_exprs(*state.stages[reader].definition,
                                   [&](const Expr& expr) { return transform(expr, replace); }));
}

/// Takes all that belongs to the reduction out of a stage's loops, and gives it.
Stage take_reduction(const ScheduleState& state, Stage& stage) {
  Stage taken;
  const auto move = [](auto& from, auto& to, const auto& is_chosen) {
    std::ranges::copy_if(from, std::back_inserter(to), is_chosen);
    std::erase_if(from, is_chosen);
  };
  const auto reduces = [&](IterId iter) { return state.iters[iter].reduces; };
  move(stage.roots, taken.roots, reduces);
  move(stage.loops, taken.loops, reduces);
  move(stage.relations, taken.relations, [&](const Relation& r) { return reduces(r.whole); });
  return taken;
}

/// Adds the value of each iterator that the given loops were made from. Gives what must hold for
/// those values to lie within their extents.
Expr trace_back(const std::vector<Relation>& relations, const std::map<IterId, Expr>& extents,
                std::map<IterId, Expr>& values) {
  Expr inside = true;
  for (const Relation& relation : relations | std::views::reverse) {
    if (relation.fuses) {
      values[relation.outer] = values[relation.whole] / extents.at(relation.inner);
      values[relation.inner] = values[relation.whole] % extents.at(relation.inner);
      continue;
    }
    const Expr& extent = extents.at(relation.whole);
    values[relation.whole] =
        values[relation.outer] * split_factor(relation, extent) + values[relation.inner];
    inside = inside & (values[relation.whole] < extent);
  }
  return inside;
}

std::vector<int> checked_order(const Tensor& tensor, const std::vector<int>& given) {
  std::vector<int> plain(tensor.rank());
  std::iota(plain.begin(), plain.end(), 0);
  if (given.empty()) return plain;
  demand(std::ranges::is_permutation(given, plain), "[{}] is not an order of the {} axes of {:?}",
         fmt::join(given, ", "), tensor.rank(), tensor.name());
  return given;
}

/// The readers that a `CacheRead` is about, in the order in which they run.
std::vector<TensorId> chosen_readers(const ScheduleState& state, const Step& step) {
  const std::string& name = state.stages[step.tensors[0]].tensor.name();
  const std::span named = std::span(step.tensors).subspan(1);
  std::vector<TensorId> readers = state.consumers(step.tensors[0]);
  demand(!readers.empty(), "no stage reads {:?}", name);
  for (const TensorId id : named) {
    demand(std::ranges::count(readers, id) > 0, "{:?} does not read {:?}",
           state.stages[id].tensor.name(), name);
  }
  if (named.empty()) return readers;
  std::erase_if(readers, [&](TensorId id) { return std::ranges::count(named, id) == 0; });
  return readers;
}

/// Gives a stage the loops of another's reduction, in place of any of its own.
void move_reduction(ScheduleState& state, TensorId from, TensorId to) {
  Stage& stage = state.stages[to];
  take_reduction(state, stage);
  const Stage moved = take_reduction(state, state.stages[from]);
  stage.roots.insert(stage.roots.end(), moved.roots.begin(), moved.roots.end());
  stage.loops.insert(stage.loops.end(), moved.loops.begin(), moved.loops.end());
  stage.relations.insert(stage.relations.end(), moved.relations.begin(), moved.relations.end());
  for (const IterId loop : moved.loops) state.iters[loop].stage = to;
}

/// Whether no value of `index` makes a definition fail, or read out of bounds.
bool is_safe_along(const Definition& definition, const Expr& index) {
  bool is_safe = true;
  visit_exprs(te::as_statement(definition), [&](const Expr& node) {
    is_safe = is_safe && (node->kind != Kind::Require || !uses(node, index));
    for (int axis = 0; node->kind == Kind::Load && axis < node->tensor.rank(); ++axis) {
      const Expr& at = node->args[axis];
      is_safe =
          is_safe && (!uses(at, index) || can_prove((at >= 0) & (at < node->tensor.shape()[axis])));
    }
  });
  return is_safe;
}

/// Where its only reader is the copy of a `cache_read`, computes a reduction there, in that layout.
/// Nothing reads the padding of panels, so that is computed too if it can be.
bool reduce_into_copy(ScheduleState& state, TensorId id) {
  const Stage old = state.stages[id];
  const Definition& source = *old.definition;
  const std::vector<TensorId> readers = state.consumers(id);
  if (!source.reduction || source.reduction->identity->reads_memory ||
      source.reduction->combine->reads_memory || !is_constant(source.where, 1) ||
      state.is_output(id) || readers.size() != 1 || state.stages[readers[0]].tensor->definition) {
    return false;
  }
  const Definition copy = *state.stages[readers[0]].definition;
  const bool has_padding = copy.value->kind == Kind::Select;
  const Expr load = has_padding ? copy.value->args[1] : copy.value;
  const auto is_padded = [&] {
    return !copy.value->args[0]->reads_memory && is_constant(copy.value->args[2], 0) &&
           old.tensor.rank() + 1 == std::ssize(copy.axes);
  };
  if (copy.reduction || load->kind != Kind::Load || !same(load->tensor, old.tensor) ||
      (has_padding && !is_padded())) {
    return false;
  }
  Definition moved = map_exprs(
      source, [&](const Expr& expr) { return substitute(expr, source.axes, load->args); });
  moved.axes = copy.axes;
  moved.where = copy.where;
  if (has_padding && !is_safe_along(moved, copy.axes.back()))
    moved.reduction->where = te::conjoin(copy.value->args[0], moved.reduction->where);
  move_reduction(state, id, readers[0]);
  state.redefine(readers[0], std::move(moved));
  state.stages[id] = {old.tensor};
  std::erase(state.order, id);
  return true;
}

}  // namespace

Tensor add_stage(ScheduleState& state, std::string name, Definition definition, TensorId successor,
                 IterId compute_at) {
  const auto is_taken = [&](const Stage& stage) { return stage.tensor.name() == name; };
  while (std::ranges::any_of(state.stages, is_taken)) name += "_";
  Shape shape;
  for (const Expr& axis : definition.axes) shape.push_back(axis->extent);
  Tensor tensor = make_tensor(std::move(name), definition.value.dtype(), std::move(shape));
  const auto id = static_cast<TensorId>(state.stages.size());
  state.stages.push_back({.tensor = tensor, .compute_at = compute_at});
  state.order.insert(std::ranges::find(state.order, successor), id);
  state.define(id, std::move(definition));
  return tensor;
}

void replace_reduction(ScheduleState& state, TensorId id, Definition definition) {
  Stage& stage = state.stages[id];
  take_reduction(state, stage);
  for (const Expr& axis : definition.reduction ? definition.reduction->axes : Indices{}) {
    stage.roots.push_back(static_cast<IterId>(state.iters.size()));
    stage.loops.push_back(stage.roots.back());
    state.iters.push_back({id, axis->name, true});
  }
  state.redefine(id, std::move(definition));
}

void compute_inline(ScheduleState& state, TensorId id) {
  if (reduce_into_copy(state, id)) return;
  const Tensor tensor = state.stages[id].tensor;
  const Definition& definition = *state.stages[id].definition;
  demand(!definition.body && !definition.reduction,
         "{:?} has a reduction or statements, so it cannot be inlined", tensor.name());
  demand(!state.is_output(id), "{:?} is an output, so it cannot be inlined", tensor.name());
  try {
    for (const TensorId reader : state.consumers(id)) {
      replace_loads(state, reader, tensor, [&](const Indices& at) {
        return substitute(definition.value, definition.axes, at);
      });
    }
  } catch (const Unsupported& error) {
    demand(false, "{:?} cannot be inlined: {}", tensor.name(), error.what());
  }
  state.stages[id] = {tensor};
  std::erase(state.order, id);
}

void cache_read(ScheduleState& state, const Step& step) {
  const Stage source = state.stages[step.tensors[0]];
  const Tensor& tensor = source.tensor;
  demand(!source.definition || source.definition->outputs.size() < 2,
         "the stage of {:?} has several results, so it cannot be cached", tensor.name());
  const std::vector<int> order = checked_order(tensor, step.axes);
  const std::vector<TensorId> readers = chosen_readers(state, step);
  const Expr& panel = step.factor;
  demand(!panel.defined() ||
             (tensor.rank() > 0 && as_integer(panel) && as_integer(panel) <= max_panel),
         "a panel is a constant of at most {} elements along an axis", max_panel);

  // Where there are panels, `cut` turns the last entry into a new first and a new last one.
  const auto arranged = [&](const Indices& list, const auto& cut) {
    Indices result;
    for (const int axis : order) result.push_back(list[axis]);
    if (!panel.defined()) return result;
    const auto [panels, within] = cut(result.back());
    result.back() = within;
    result.insert(result.begin(), panels);
    return result;
  };
  const Indices axes = te::axes_of(arranged(
      tensor.shape(), [&](const Expr& size) { return std::pair(ceil_div(size, panel), panel); }));
  Indices at(tensor.rank());
  for (int i = 0; i < tensor.rank(); ++i) at[order[i]] = axes[panel.defined() ? i + 1 : i];
  Expr inside = true;
  if (panel.defined()) {
    at[order.back()] = axes[0] * panel + axes.back();
    inside = simplify(at[order.back()] < tensor.shape()[order.back()]);
  }
  const Tensor copy =
      add_stage(state, tensor.name() + "_copy",
                {.axes = axes, .value = select(inside, tensor(at), integer(tensor.dtype(), 0))},
                readers[0], source.compute_at);
  const auto place = [&](const Expr& index) { return std::pair(index / panel, index % panel); };
  for (const TensorId reader : readers) {
    replace_loads(state, reader, tensor,
                  [&](const Indices& i) { return copy(arranged(i, place)); });
  }
}

void cache_write(ScheduleState& state, TensorId id) {
  const Stage old = state.stages[id];
  const Definition& definition = *old.definition;
  demand(!definition.body, "{:?} has statements, so it cannot be cached", old.tensor.name());
  const Tensor tensor =
      add_stage(state, old.tensor.name() + "_local", definition, id, old.compute_at);
  move_reduction(state, id, state.find(tensor));

  Indices axes;
  for (const Expr& axis : definition.axes) axes.push_back(axis_variable(axis->name, axis->extent));
  state.redefine(id, {.axes = axes,
                      .value = tensor(axes),
                      .where = substitute(definition.where, definition.axes, axes)});
}

void rfactor(ScheduleState& state, IterId loop, int axis) {
  const TensorId id = state.iters[loop].stage;
  const Stage old = state.stages[id];
  const Definition& whole = *old.definition;
  const int rank = static_cast<int>(whole.axes.size());
  demand(state.iters[loop].reduces, "the loop {} is not a reduction", loop_name(state, loop));
  demand(axis >= -rank - 1 && axis <= rank, "the partial results of {:?} have no axis {}",
         old.tensor.name(), axis);
  for (const Relation& relation : old.relations) {
    demand(
        relation.fuses || !state.iters[relation.whole].reduces || !uses(relation.factor, threads()),
        "the partial results of {:?} would depend on the number of threads; split its "
        "reduction by another factor",
        old.tensor.name());
  }
  const int place = axis < 0 ? axis + rank + 1 : axis;

  const std::map<IterId, Expr> extents = full_extents(old);
  const Stage taken = take_reduction(state, state.stages[id]);
  std::map<IterId, Expr> values;
  Indices remaining;
  for (const IterId other : taken.loops) {
    values[other] = axis_variable(state.iters[other].name, extents.at(other));
    if (other != loop) remaining.push_back(values[other]);
  }
  const Expr inside = trace_back(taken.relations, extents, values);
  Indices point;
  for (const IterId root : taken.roots) point.push_back(values[root]);
  Definition partial = map_exprs(
      whole, [&](const Expr& expr) { return substitute(expr, whole.reduction->axes, point); });
  partial.axes.insert(partial.axes.begin() + place, values[loop]);
  partial.reduction->axes = remaining;
  partial.reduction->where = te::conjoin(simplify(inside), partial.reduction->where);
  const Tensor parts =
      add_stage(state, old.tensor.name() + "_partial", partial, id, old.compute_at);

  Definition total = whole;
  const Expr part = axis_variable(state.iters[loop].name, extents.at(loop));
  Indices at = whole.axes;
  at.insert(at.begin() + place, part);
  total.value = parts(at);
  total.reduction->axes = {part};
  total.reduction->where = true;
  replace_reduction(state, id, std::move(total));
}

}  // namespace tw
