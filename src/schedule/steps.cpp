#include "schedule/steps.h"

#include <algorithm>

#include "ir/simplify.h"
#include "schedule/factors.h"
#include "schedule/search.h"
#include "schedule/staging.h"
#include "schedule/variants.h"

namespace tw {
namespace {

constexpr std::int64_t max_factor = std::int64_t{1} << 47;
constexpr int max_buffers = 8;

IterId add_iter(ScheduleState& state, IterId like, std::string name) {
  Iter iter = state.iters[like];
  iter.name = std::move(name);
  state.iters.push_back(std::move(iter));
  return static_cast<IterId>(state.iters.size()) - 1;
}

void demand_plain(const ScheduleState& state, IterId loop) {
  demand(state.iters[loop].kind == LoopKind::Serial,
         "the loop {} is already vectorized, unrolled, parallel or bound", loop_name(state, loop));
  demand(state.iters[loop].multiplier == nullptr && state.iters[loop].buffers == 1,
         "the loop {} is already tensorized or pipelined", loop_name(state, loop));
}

/// What was placed in `from` is now in `to`, which runs through the same iterations.
void move_contents(ScheduleState& state, IterId from, IterId to) {
  const auto move = [&](IterId& loop) { loop = loop == from ? to : loop; };
  for (Stage& stage : state.stages) {
    move(stage.compute_at);
    if (stage.store_at) move(*stage.store_at);
  }
  for (PrefetchHint& hint : state.prefetches) {
    move(hint.ahead);
    move(hint.within);
  }
}

void demand_formula(const ScheduleState& state, const Expr& given, std::string_view role) {
  std::vector<Expr> sizes = symbols_of(plain_state(state.inputs, state.outputs));
  sizes.push_back(threads());
  visit(given, [&](const Expr& node) {
    const bool is_operator = node->kind == Kind::Cast || node->kind == Kind::Bitcast ||
                             (node->kind >= Kind::Add && node->kind <= Kind::Select) ||
                             (node->kind == Kind::Math && node->function <= Math::Fmod);
    if (is_operator || node->kind == Kind::Const || is_among(node, sizes)) return;
    demand(false, "the {} {} is not a formula of this schedule's sizes", role, to_string(given));
  });
}

void check_variant(const ScheduleState& state, const Step& step) {
  demand(step.factor.dtype() == DType::Bool, "the condition {} is not boolean",
         to_string(step.factor));
  demand_formula(state, step.factor, "condition");
  const auto is_same = [](const Tensor& a, const Tensor& b) { return same(a, b); };
  demand(std::ranges::equal(state.inputs, step.variant->inputs, is_same) &&
             std::ranges::equal(state.outputs, step.variant->outputs, is_same),
         "the variant has other inputs or outputs");
  check_nesting(*step.variant, 1);
}

/// A factor is a formula of the schedule's sizes, whatever type of integer it came as.
Expr checked_factor(const ScheduleState& state, const Expr& given) {
  // A formula takes longer to print than to check.
  const auto check = [&](bool holds, std::string_view fault) {
    if (!holds) demand(false, "the factor {} {}", to_string(given), fault);
  };
  check(is_integer(given.dtype()), "is not an integer");
  if (const auto number = as_number(given)) {
    check(number >= 1, "is under 1");
    return integer(DType::Int64, number < max_factor ? given->value.integer : max_factor);
  }
  demand_formula(state, given, "factor");
  check(!can_prove(given < 1), "is under 1");
  return given;
}

void split(ScheduleState& state, const Step& step) {
  const IterId whole = step.loops[0];
  demand_plain(state, whole);
  const IterId outer = add_iter(state, whole, state.iters[whole].name + "o");
  const IterId inner = add_iter(state, whole, state.iters[whole].name + "i");
  Stage& stage = state.stages[state.iters[whole].stage];
  stage.relations.push_back({false, whole, outer, inner, simplify(max(step.factor, 1)), step.tail,
                             step.kind == StepKind::SplitInto});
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

/// A stage that is not yet computed inside the loop moves there.
void store_at(ScheduleState& state, TensorId id, IterId loop) {
  if (std::ranges::count(state.loops_around(id), loop) == 0) compute_at(state, id, loop);
  state.stages[id].store_at = loop;
}

void compute_root(Stage& stage) {
  stage.compute_at = none;
  stage.store_at.reset();
}

void annotate(ScheduleState& state, IterId loop, LoopKind kind) {
  if (state.iters[loop].kind != kind) demand_plain(state, loop);
  state.iters[loop].kind = kind;
}

void tensorize(ScheduleState& state, const Step& step) {
  demand_plain(state, step.loops[0]);
  if (stage_factors(state, step.loops[0], *step.multiplier)) return;
  state.iters[step.loops[0]].multiplier = step.multiplier;
}

void pipeline(ScheduleState& state, const Step& step) {
  demand_plain(state, step.loops[0]);
  const std::int64_t buffers = as_integer(step.factor).value_or(0);
  demand(buffers >= 2 && buffers <= max_buffers, "a pipeline has 2 to {} buffers, not {}",
         max_buffers, to_string(step.factor));
  state.iters[step.loops[0]].buffers = static_cast<int>(buffers);
}

void check_operands(const ScheduleState& state, const Step& step) {
  for (const IterId loop : step.loops) {
    demand(loop >= 0 && loop < std::ssize(state.iters), "there is no loop {}", loop);
    demand(state.position(loop) != none, "the loop {} is stale: an earlier step replaced it",
           loop_name(state, loop));
  }
  for (std::size_t i = 0; i < step.tensors.size(); ++i) {
    const TensorId id = step.tensors[i];
    demand(id >= 0 && id < std::ssize(state.stages), "there is no stage {}", id);
    const std::string& name = state.stages[id].tensor.name();
    const bool is_input = id < std::ssize(state.inputs);
    if (step.kind == StepKind::Prefetch) {
      demand(is_input || state.is_output(id), "{:?} is not an input or an output", name);
    } else if (!is_input || step.kind != StepKind::CacheRead || i > 0) {
      demand(state.stages[id].definition != nullptr, "{:?} is an input or has been inlined", name);
    }
  }
}

void perform(ScheduleState& state, const Step& step) {
  switch (step.kind) {
    case StepKind::Split:
    case StepKind::SplitInto: return split(state, step);
    case StepKind::Fuse: return fuse(state, step.loops[0], step.loops[1]);
    case StepKind::Reorder: return reorder(state, step.loops);
    case StepKind::ComputeAt: return compute_at(state, step.tensors[0], step.loops[0]);
    case StepKind::ComputeRoot: return compute_root(state.stages[step.tensors[0]]);
    case StepKind::StoreAt: return store_at(state, step.tensors[0], step.loops[0]);
    case StepKind::StoreRoot: state.stages[step.tensors[0]].store_at = none; return;
    case StepKind::ComputeInline: return compute_inline(state, step.tensors[0]);
    case StepKind::CacheRead: return cache_read(state, step);
    case StepKind::CacheWrite: return cache_write(state, step.tensors[0]);
    case StepKind::Rfactor: return rfactor(state, step.loops[0], step.axes[0]);
    case StepKind::NarrowSearch: return narrow_search(state, step.tensors[0]);
    case StepKind::Vectorize: return annotate(state, step.loops[0], LoopKind::Vectorized);
    case StepKind::Unroll: return annotate(state, step.loops[0], LoopKind::Unrolled);
    case StepKind::Parallel: return annotate(state, step.loops[0], LoopKind::Parallel);
    case StepKind::Bind: return annotate(state, step.loops[0], bound_kind(step.axis));
    case StepKind::Specialize: return check_variant(state, step);
    case StepKind::Tensorize: return tensorize(state, step);
    case StepKind::Pipeline: return pipeline(state, step);
    case StepKind::Prefetch:
      return state.prefetches.push_back({step.tensors[0], step.loops[0], step.loops[1]});
  }
}

}  // namespace

std::string loop_name(const ScheduleState& state, IterId loop) {
  const Iter& iter = state.iters[loop];
  return fmt::format("{:?}", state.stages[iter.stage].tensor.name() + "." + iter.name);
}

ScheduleState apply_step(ScheduleState state, Step step) {
  check_operands(state, step);
  if (step.factor.defined() && !step.variant) step.factor = checked_factor(state, step.factor);
  perform(state, step);
  check_legality(state);
  state.trace.push_back(std::move(step));
  state.is_default = false;
  return state;
}

}  // namespace tw
