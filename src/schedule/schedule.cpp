// The public face of a schedule: each method makes steps, and keeps them only if all are legal.
#include "tilewright/schedule.h"

#include <fmt/format.h>

#include <algorithm>

#include "schedule/steps.h"

namespace tw {
namespace {

using State = std::shared_ptr<const ScheduleState>;

[[noreturn]] void refuse(const ScheduleState& state, std::string_view why) {
  throw ScheduleError(fmt::format("{}\n\n{}", why, outline(state)));
}

State after(const State& state, const Step& step) {
  try {
    return std::make_shared<const ScheduleState>(apply_step(*state, step));
  } catch (const ScheduleError& error) {
    refuse(*state, error.what());
  }
}

TensorId id_of(const State& state, const Tensor& tensor) {
  const TensorId id = state->find(tensor);
  if (id == none) refuse(*state, fmt::format("{:?} is not in this schedule", tensor.name()));
  return id;
}

IterId id_of(const State& state, Loop loop) {
  if (loop.schedule != state->identity) refuse(*state, "the loop belongs to another schedule");
  return loop.id;
}

Loop newest_loop(const State& state, int back = 0) {
  return {static_cast<int>(state->iters.size()) - 1 - back, state->identity};
}

}  // namespace

Schedule::Schedule(std::vector<Tensor> inputs, std::vector<Tensor> outputs) {
  ScheduleState state{variable("schedule")->id, std::move(inputs), std::move(outputs)};
  for (const Tensor& input : state.inputs) {
    if (!te::is_input(input) || state.find(input) != none) {
      throw InvalidModel(
          fmt::format("the input {:?} is computed, or is listed twice", input.name()));
    }
    state.stages.push_back({input});
  }
  for (const Tensor& output : state.outputs) {
    const auto is_it = [&](const Tensor& other) { return same(output, other); };
    if (te::is_input(output) || std::ranges::count_if(state.outputs, is_it) > 1) {
      throw InvalidModel(
          fmt::format("the output {:?} is a placeholder, or is listed twice", output.name()));
    }
  }
  for (const Tensor& tensor : te::stages_of(state.outputs)) {
    state.order.push_back(static_cast<TensorId>(state.stages.size()));
    state.stages.push_back({tensor});
    state.define(state.order.back(), *tensor->definition);
    for (const Tensor& read : state.stages.back().reads) {
      if (state.find(read) != none) continue;
      throw InvalidModel(fmt::format("{:?} reads {:?}, which is not among the inputs",
                                     tensor.name(), read.name()));
    }
  }
  state_ = std::make_shared<const ScheduleState>(std::move(state));
}

std::vector<Loop> Schedule::get_loops(const Tensor& stage) const {
  const TensorId id = id_of(state_, stage);
  if (!state_->stages[id].definition) {
    refuse(*state_, fmt::format("{:?} is an input or has been inlined", stage.name()));
  }
  std::vector<Loop> loops;
  for (const IterId loop : state_->loops_around(id)) loops.push_back({loop, state_->identity});
  for (const IterId loop : state_->stages[id].loops) loops.push_back({loop, state_->identity});
  return loops;
}

std::pair<Loop, Loop> Schedule::split(Loop loop, Expr factor, Tail tail) {
  state_ = after(state_, {StepKind::Split, {}, {id_of(state_, loop)}, std::move(factor), tail});
  return {newest_loop(state_, 1), newest_loop(state_)};
}

Loop Schedule::fuse(const std::vector<Loop>& loops) {
  if (loops.empty()) refuse(*state_, "there are no loops to fuse");
  State state = state_;
  Loop whole = loops[0];
  for (std::size_t i = 1; i < loops.size(); ++i) {
    state = after(state, {StepKind::Fuse, {}, {id_of(state, whole), id_of(state, loops[i])}});
    whole = newest_loop(state);
  }
  state_ = state;
  return whole;
}

void Schedule::reorder(const std::vector<Loop>& loops) {
  Step step{StepKind::Reorder};
  for (const Loop loop : loops) step.loops.push_back(id_of(state_, loop));
  state_ = after(state_, step);
}

void Schedule::compute_at(const Tensor& stage, Loop loop) {
  state_ = after(state_, {StepKind::ComputeAt, {id_of(state_, stage)}, {id_of(state_, loop)}});
}

void Schedule::compute_root(const Tensor& stage) {
  state_ = after(state_, {StepKind::ComputeRoot, {id_of(state_, stage)}});
}

void Schedule::compute_inline(const Tensor& stage) {
  state_ = after(state_, {StepKind::ComputeInline, {id_of(state_, stage)}});
}

Tensor Schedule::cache_write(const Tensor& stage) {
  state_ = after(state_, {StepKind::CacheWrite, {id_of(state_, stage)}});
  return state_->stages.back().tensor;
}

void Schedule::vectorize(Loop loop) {
  state_ = after(state_, {StepKind::Vectorize, {}, {id_of(state_, loop)}});
}

void Schedule::unroll(Loop loop) {
  state_ = after(state_, {StepKind::Unroll, {}, {id_of(state_, loop)}});
}

void Schedule::parallel(Loop loop) {
  state_ = after(state_, {StepKind::Parallel, {}, {id_of(state_, loop)}});
}

void Schedule::bind(Loop loop, GpuAxis axis) {
  state_ = after(state_, {.kind = StepKind::Bind, .loops = {id_of(state_, loop)}, .axis = axis});
}

void Schedule::prefetch(const Tensor& tensor, Loop ahead, Loop within) {
  state_ = after(
      state_,
      {StepKind::Prefetch, {id_of(state_, tensor)}, {id_of(state_, ahead), id_of(state_, within)}});
}

}  // namespace tw
