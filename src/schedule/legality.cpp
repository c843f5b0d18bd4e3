// The rules that hold between steps. Each step is followed by a check of all of them.
#include <fmt/format.h>

#include <algorithm>

#include "schedule/steps.h"
#include "schedule/tensorize.h"

namespace tw {
namespace {

bool contains(const std::vector<IterId>& loops, IterId loop) {
  return std::ranges::find(loops, loop) != loops.end();
}

void check_alive(const ScheduleState& state, IterId loop, const std::string& tenant) {
  if (state.position(loop) != none) return;
  throw ScheduleError(fmt::format("this would remove the loop {}, in which {:?} is placed",
                                  loop_name(state, loop), tenant));
}

void check_placement(const ScheduleState& state, TensorId id) {
  const Stage& stage = state.stages[id];
  const IterId loop = stage.compute_at;
  const auto refuse = [&](const std::string& why) {
    throw ScheduleError(fmt::format("{:?} cannot be computed in the loop {}: {}",
                                    stage.tensor.name(), loop_name(state, loop), why));
  };
  if (state.is_output(id)) refuse("it is an output, so all of it is needed");
  if (stage.definition->body) refuse("it has statements, so it is computed whole");
  for (const TensorId consumer : state.consumers(id)) {
    if (consumer == state.iters[loop].stage || contains(state.loops_around(consumer), loop))
      continue;
    refuse(fmt::format("{:?} reads it outside that loop", state.stages[consumer].tensor.name()));
  }
  for (const IterId outer : state.path_to(loop)) {
    if (state.iters[outer].kind == LoopKind::Vectorized) {
      refuse(fmt::format("the loop {} is vectorized", loop_name(state, outer)));
    }
  }
}

void check_storage(const ScheduleState& state, TensorId id, IterId home) {
  const auto refuse = [&](const std::string& why) {
    throw ScheduleError(
        fmt::format("{:?} cannot be stored {}: {}", state.stages[id].tensor.name(),
                    home == none ? "at the root" : "in the loop " + loop_name(state, home), why));
  };
  const std::vector<IterId> around = state.loops_around(id);
  if (home != none && !contains(around, home)) refuse("it is computed outside that loop");
  if (state.stages[id].compute_at == home) return;
  for (auto loop = around.rbegin(); loop != around.rend() && *loop != home; ++loop) {
    if (state.iters[*loop].kind != LoopKind::Parallel) continue;
    refuse(fmt::format("the iterations of the parallel loop {} would share it",
                       loop_name(state, *loop)));
  }
  if (std::ranges::any_of(state.iters, is_bound, &Iter::kind)) {
    refuse("on a GPU a stage is stored where it is computed");
  }
}

void check_binding(const ScheduleState& state, const Stage& stage, IterId loop) {
  const Iter& iter = state.iters[loop];
  const auto refuse = [&](std::string_view why) {
    throw ScheduleError(fmt::format("the loop {} cannot be bound to {}: {}", loop_name(state, loop),
                                    loop_kind_name(iter.kind), why));
  };
  if (is_block(iter.kind) && iter.reduces) refuse("it is a reduction; use rfactor first");
  if (is_block(iter.kind) && stage.compute_at != none) refuse("its stage is inside another");
  if (iter.reduces && loop != stage.loops.back()) refuse("it is a reduction, and is not innermost");
  for (const IterId outer : state.path_to(loop)) {
    const LoopKind kind = state.iters[outer].kind;
    if (outer != loop && (kind == iter.kind || kind == LoopKind::Vectorized ||
                          (is_thread(kind) && is_block(iter.kind)))) {
      refuse(fmt::format("it is inside the {} loop {}", loop_kind_name(kind),
                         loop_name(state, outer)));
    }
  }
}

void check_loops(const ScheduleState& state, const Stage& stage) {
  bool in_vector = false;
  for (const IterId loop : stage.loops) {
    const Iter& iter = state.iters[loop];
    const bool vector = iter.kind == LoopKind::Vectorized;
    const bool parallel = iter.kind == LoopKind::Parallel;
    const auto refuse = [&](std::string_view why) {
      throw ScheduleError(fmt::format("the loop {} cannot be {}: {}", loop_name(state, loop),
                                      vector ? "vectorized" : "parallel", why));
    };
    if (is_bound(iter.kind)) check_binding(state, stage, loop);
    if (iter.multiplier != nullptr) check_tensorized(state, loop);
    if (parallel && iter.reduces) refuse("it is a reduction");
    if ((vector || parallel) && in_vector) refuse("it is inside a vectorized loop");
    if (vector && stage.definition->body) refuse("its stage has statements");
    if (vector && iter.reduces && loop != stage.loops.back()) {
      refuse("it is a reduction, and is not innermost");
    }
    in_vector = in_vector || vector;
  }
}

}  // namespace

void check_legality(const ScheduleState& state) {
  for (const TensorId id : state.order) {
    const Stage& stage = state.stages[id];
    if (stage.compute_at != none) check_alive(state, stage.compute_at, stage.tensor.name());
    if (stage.store_at > none) check_alive(state, *stage.store_at, stage.tensor.name());
  }
  for (const TensorId id : state.order) {
    check_loops(state, state.stages[id]);
    if (state.stages[id].compute_at != none) check_placement(state, id);
    if (const auto home = state.stages[id].store_at) check_storage(state, id, *home);
  }
  for (const PrefetchHint& hint : state.prefetches) {
    for (const IterId loop : {hint.ahead, hint.within}) check_alive(state, loop, "a prefetch");
    if (state.is_output(hint.tensor) && state.iters[hint.ahead].stage != hint.tensor) {
      throw ScheduleError(fmt::format("a prefetch of an output needs one of its own loops, not {}",
                                      loop_name(state, hint.ahead)));
    }
    if (!contains(state.path_to(hint.within), hint.ahead)) {
      throw ScheduleError(fmt::format("a prefetch needs the loop {} to be inside {}",
                                      loop_name(state, hint.within), loop_name(state, hint.ahead)));
    }
  }
}

}  // namespace tw
