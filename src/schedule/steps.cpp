#include "schedule/steps.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/simplify.h"

namespace tw {
namespace {

template <class... Args>
void demand(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) throw ScheduleError(fmt::format(message, std::forward<Args>(args)...));
}

IterId add_iter(ScheduleState& state, IterId like, std::string name) {
  Iter iter = state.iters[like];
  iter.name = std::move(name);
  state.iters.push_back(std::move(iter));
  return static_cast<IterId>(state.iters.size()) - 1;
}

void demand_plain(const ScheduleState& state, IterId loop) {
  demand(state.iters[loop].kind == LoopKind::Serial,
         "the loop {} is already vectorized, unrolled, parallel or bound", loop_name(state, loop));
}

/// What was placed in `from` is now in `to`, which runs through the same iterations.
void move_contents(ScheduleState& state, IterId from, IterId to) {
  const auto move = [&](IterId& loop) { loop = loop == from ? to : loop; };
  for (Stage& stage : state.stages) move(stage.compute_at);
  for (PrefetchHint& hint : state.prefetches) {
    move(hint.ahead);
    move(hint.within);
  }
}

void split(ScheduleState& state, const Step& step) {
  const IterId whole = step.loops[0];
  demand_plain(state, whole);
  demand(is_integer(step.factor.dtype()) && !step.factor->reads_memory,
         "the factor {} is not a size", to_string(step.factor));
  const Expr factor = simplify(cast(DType::Int64, step.factor));
  demand(!can_prove(factor < 1), "the factor {} is under 1", to_string(factor));
  const IterId outer = add_iter(state, whole, state.iters[whole].name + "o");
  const IterId inner = add_iter(state, whole, state.iters[whole].name + "i");
  Stage& stage = state.stages[state.iters[whole].stage];
  stage.relations.push_back({false, whole, outer, inner, simplify(max(factor, 1)), step.tail});
  const int position = state.position(whole);
  stage.loops[position] = inner;
  stage.loops.insert(stage.loops.begin() + position, outer);
  move_contents(state, whole, inner);
}

void fuse(ScheduleState& state, IterId outer, IterId inner) {
  demand_plain(state, outer);
  demand_plain(state, inner);
  const int position = state.position(outer);
  demand(
      state.iters[outer].stage == state.iters[inner].stage && state.position(inner) == position + 1,
      "the loop {} is not directly inside {}", loop_name(state, inner), loop_name(state, outer));
  demand(state.iters[outer].reduces == state.iters[inner].reduces,
         "only one of the loops {} and {} is a reduction", loop_name(state, outer),
         loop_name(state, inner));
  const IterId whole =
      add_iter(state, outer, state.iters[outer].name + "_" + state.iters[inner].name);
  Stage& stage = state.stages[state.iters[outer].stage];
  stage.relations.push_back({true, whole, outer, inner});
  stage.loops[position] = whole;
  stage.loops.erase(stage.loops.begin() + position + 1);
  move_contents(state, inner, whole);
}

void reorder(ScheduleState& state, const std::vector<IterId>& loops) {
  std::vector<int> places;
  for (const IterId loop : loops) {
    demand(state.iters[loop].stage == state.iters[loops[0]].stage,
           "the loops {} and {} belong to different stages", loop_name(state, loops[0]),
           loop_name(state, loop));
    demand(std::ranges::count(loops, loop) == 1, "the loop {} is given twice",
           loop_name(state, loop));
    places.push_back(state.position(loop));
  }
  std::ranges::sort(places);
  for (std::size_t i = 0; i < loops.size(); ++i) {
    state.stages[state.iters[loops[i]].stage].loops[places[i]] = loops[i];
  }
}

void compute_at(ScheduleState& state, TensorId id, IterId loop) {
  const auto rank = [&](TensorId stage) { return std::ranges::find(state.order, stage); };
  demand(rank(id) < rank(state.iters[loop].stage), "nothing in the loop {} reads {:?}",
         loop_name(state, loop), state.stages[id].tensor.name());
  state.stages[id].compute_at = loop;
}

void compute_inline(ScheduleState& state, TensorId id) {
  const Tensor tensor = state.stages[id].tensor;
  const Definition& definition = *state.stages[id].definition;
  demand(!definition.body && !definition.reduction,
         "{:?} has a reduction or statements, so it cannot be inlined", tensor.name());
  demand(!state.is_output(id), "{:?} is an output, so it cannot be inlined", tensor.name());
  const ExprFunction replace = [&](const Expr& node) {
    if (node->kind != Kind::Load || !same(node->tensor, tensor)) return node;
    return substitute(definition.value, definition.axes, node->args);
  };
  for (const TensorId reader : state.consumers(id)) {
    Stage& consumer = state.stages[reader];
    consumer.definition = std::make_shared<const Definition>(
        map_exprs(*consumer.definition, [&](const Expr& e) { return transform(e, replace); }));
    consumer.reads = te::producers(*consumer.definition);
  }
  state.stages[id] = {tensor};
  std::erase(state.order, id);
}

void cache_write(ScheduleState& state, TensorId id) {
  const Tensor tensor = state.stages[id].tensor;
  const Definition definition = *state.stages[id].definition;
  demand(!definition.body, "{:?} has statements, so it cannot be cached", tensor.name());
  const Tensor local = make_tensor(tensor.name() + "_local", tensor.dtype(), tensor.shape());
  const auto local_id = static_cast<TensorId>(state.stages.size());
  state.stages.push_back({.tensor = local, .compute_at = state.stages[id].compute_at});
  state.order.insert(std::ranges::find(state.order, id), local_id);
  state.define(local_id, definition);
  const Indices axes = te::axes_of(tensor.shape());
  state.define(id, {.axes = axes,
                    .value = local(axes),
                    .where = substitute(definition.where, definition.axes, axes)});
}

void annotate(ScheduleState& state, IterId loop, LoopKind kind) {
  if (state.iters[loop].kind != kind) demand_plain(state, loop);
  state.iters[loop].kind = kind;
}

void check_operands(const ScheduleState& state, const Step& step) {
  for (const IterId loop : step.loops) {
    demand(loop >= 0 && loop < std::ssize(state.iters), "there is no loop {}", loop);
    demand(state.position(loop) != none, "the loop {} is stale: an earlier step replaced it",
           loop_name(state, loop));
  }
  for (const TensorId id : step.tensors) {
    demand(id >= 0 && id < std::ssize(state.stages), "there is no stage {}", id);
    const std::string& name = state.stages[id].tensor.name();
    if (step.kind == StepKind::Prefetch) {
      demand(id < std::ssize(state.inputs), "{:?} is not an input", name);
    } else {
      demand(state.stages[id].definition != nullptr, "{:?} is an input or has been inlined", name);
    }
  }
}

void perform(ScheduleState& state, const Step& step) {
  switch (step.kind) {
    case StepKind::Split: return split(state, step);
    case StepKind::Fuse: return fuse(state, step.loops[0], step.loops[1]);
    case StepKind::Reorder: return reorder(state, step.loops);
    case StepKind::ComputeAt: return compute_at(state, step.tensors[0], step.loops[0]);
    case StepKind::ComputeRoot: state.stages[step.tensors[0]].compute_at = none; return;
    case StepKind::ComputeInline: return compute_inline(state, step.tensors[0]);
    case StepKind::CacheWrite: return cache_write(state, step.tensors[0]);
    case StepKind::Vectorize: return annotate(state, step.loops[0], LoopKind::Vectorized);
    case StepKind::Unroll: return annotate(state, step.loops[0], LoopKind::Unrolled);
    case StepKind::Parallel: return annotate(state, step.loops[0], LoopKind::Parallel);
    case StepKind::Bind: return annotate(state, step.loops[0], bound_kind(step.axis));
    case StepKind::Prefetch:
      return state.prefetches.push_back({step.tensors[0], step.loops[0], step.loops[1]});
  }
}

}  // namespace

std::string loop_name(const ScheduleState& state, IterId loop) {
  const Iter& iter = state.iters[loop];
  return fmt::format("{:?}", state.stages[iter.stage].tensor.name() + "." + iter.name);
}

ScheduleState apply_step(ScheduleState state, const Step& step) {
  check_operands(state, step);
  perform(state, step);
  check_legality(state);
  state.trace.push_back(step);
  return state;
}

}  // namespace tw
