#include "schedule/search.h"

#include <algorithm>

#include "schedule/staging.h"
#include "schedule/steps.h"
#include "target/machines.h"
#include "te/search.h"

namespace tw {
namespace {

/// Memory is idle while a block is searched, so blocks are short. Shorter ones have too many peaks.
constexpr std::int64_t lines_in_block = 16;

/// Whether a stage folds with `kind` over one axis.
bool folds(const Definition& definition, Kind kind) {
  const std::optional<Reduction>& fold = definition.reduction;
  return fold && fold->axes.size() == 1 && is_constant(definition.where, 1) &&
         same(fold->combine, binary(kind, fold->left, fold->right));
}

/// The operands of a search: the load of an element, and that of the row's extreme.
struct Search {
  Expr element, best;
};

std::optional<Search> find_search(const ScheduleState& state, TensorId id) {
  const Definition& position = *state.stages[id].definition;
  if (!folds(position, Kind::Min) || position.value->kind != Kind::Select) return {};
  Expr equality = position.value->args[0];
  if (equality->kind == Kind::Or) equality = Expr(equality->args[0]);
  if (equality->kind != Kind::Eq) return {};
  const Search search{equality->args[0], equality->args[1]};
  if (search.element->kind != Kind::Load || search.best->kind != Kind::Load) return {};
  const auto& extreme = state.stages[state.find(search.best->tensor)].definition;
  if (!extreme || !(folds(*extreme, Kind::Min) || folds(*extreme, Kind::Max))) return {};

  const Expr& k = position.reduction->axes[0];
  const Reduction& fold = *extreme->reduction;
  const Kind kind = fold.combine->kind;
  Indices at = search.best->args;
  at.push_back(k);
  const std::int64_t length = as_integer(k->extent).value_or(0);
  const bool matches =
      length > 0 && length < (1L << 31) && same(fold.axes[0]->extent, k->extent) &&
      is_constant(fold.where, 1) &&
      same(fold.identity,
           kind == Kind::Min ? highest(fold.identity.dtype()) : lowest(fold.identity.dtype())) &&
      !uses(search.best, k) &&
      same(substitute(extreme->value, all_axes(*extreme), at), search.element) &&
      same(position.value, select(te::wins(search.element, search.best), k, length)) &&
      is_constant(position.reduction->identity, length) &&
      (is_constant(position.reduction->where, 1) ||
       same(position.reduction->where, te::may_win(kind, search.element, search.best)));
  return matches ? std::optional(search) : std::nullopt;
}

/// The least `index` over `axes` at which `x` wins. Positions in 32 bits fill a vector as floats
/// do.
Definition first_winner(const Indices& outer, const Indices& axes, const Expr& index, const Expr& x,
                        const Expr& best) {
  const Expr last = highest(DType::Int32);
  const Expr left = variable("left", DType::Int32);
  const Expr right = variable("right", DType::Int32);
  return {.axes = outer,
          .value = select(te::wins(x, best), cast(DType::Int32, index), last),
          .reduction = Reduction{axes, last, left, right, min(left, right), true}};
}

}  // namespace

std::optional<TensorId> searched_extreme(const ScheduleState& state, TensorId id) {
  const std::optional<Search> search = find_search(state, id);
  return search ? std::optional(state.find(search->best->tensor)) : std::nullopt;
}

void narrow_search(ScheduleState& state, TensorId id) {
  const Stage position = state.stages[id];
  const std::string& name = position.tensor.name();
  const std::optional<Search> search = find_search(state, id);
  demand(search.has_value(),
         "{:?} is no argmin or argmax of a tensor's elements along one axis of a fixed length, "
         "with no `where`",
         name);
  const TensorId best = state.find(search->best->tensor);
  const Stage extreme = state.stages[best];
  const Expr& k = position.definition->reduction->axes[0];
  // A short row has smaller blocks.
  const std::int64_t length = *as_integer(k->extent);
  const std::int64_t line =
      std::clamp<std::int64_t>(length / 4, 1, cache_line / size_of(search->element.dtype()));
  const std::int64_t lines = std::clamp<std::int64_t>(length / line / 2, 1, lines_in_block);
  const std::int64_t size = lines * line;
  const auto with_block_and_lane = [&](Indices axes) {
    axes.insert(axes.end(),
                {axis_variable("block", ceil_div(k->extent, size)), axis_variable("lane", line)});
    return axes;
  };
  // The last block overlaps the one before.
  const auto start = [&](const Expr& at) { return clamp(at, 0, k->extent - size); };

  Definition of_block = *extreme.definition;
  of_block.axes = with_block_and_lane(of_block.axes);
  const Expr step = axis_variable("line", lines);
  const Expr place = start(of_block.axes.end()[-2] * size) + step * line + of_block.axes.back();
  of_block.value = substitute(of_block.value, {{of_block.reduction->axes[0], place}});
  of_block.reduction->axes = {step};
  const Tensor peaks = add_stage(state, name + "_peaks", of_block, best, extreme.compute_at);

  Definition of_row = *extreme.definition;
  Indices at = with_block_and_lane(of_row.axes);
  of_row.value = peaks(at);
  of_row.reduction->axes = {at.end() - 2, at.end()};
  replace_reduction(state, best, std::move(of_row));

  const Indices& axes = position.definition->axes;
  at = with_block_and_lane(search->best->args);
  const Tensor block = add_stage(
      state, name + "_block",
      first_winner(axes, {at.end() - 2, at.end()}, at.end()[-2] * size, peaks(at), search->best),
      id, position.compute_at);
  const Expr first = start(cast(DType::Int64, block(axes)));
  const Expr inside = axis_variable(k->name, size);
  const Expr element = substitute(search->element, {{k, first + inside}});
  const Tensor offset = add_stage(state, name + "_offset",
                                  first_winner(axes, {inside}, inside, element, search->best), id,
                                  position.compute_at);
  replace_reduction(state, id, {.axes = axes, .value = first + cast(DType::Int64, offset(axes))});
}

}  // namespace tw
