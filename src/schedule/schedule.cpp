// The public face of a schedule: each method makes steps, and keeps them only if all are legal.
#include "tilewright/schedule.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/simplify.h"
#include "schedule/steps.h"
#include "schedule/trace.h"
#include "support/check.h"
#include "support/suggest.h"
#include "target/multipliers.h"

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
  if (loop.schedule != state->identity || loop.id < 0 || loop.id >= std::ssize(state->iters)) {
    refuse(*state, "the loop belongs to another schedule");
  }
  return loop.id;
}

Loop newest_loop(const State& state, int back = 0) {
  return {static_cast<int>(state->iters.size()) - 1 - back, state->identity};
}

std::pair<Loop, Loop> split_once(State& state, StepKind kind, Loop loop, Expr factor, Tail tail) {
  if (!factor.defined()) refuse(*state, "a factor is undefined");
  state = after(state, {kind, {}, {id_of(state, loop)}, std::move(factor), tail});
  return {newest_loop(state, 1), newest_loop(state)};
}

/// Takes several steps on a copy. A refusal shows the loops as they remain.
template <class Steps>
auto all_or_nothing(Schedule& schedule, const Steps& steps) try {
  Schedule trial = schedule;
  auto result = steps(trial);
  schedule = trial;
  return result;
} catch (const ScheduleError& error) {
  const std::string_view message = error.what();
  refuse(state_of(schedule), message.substr(0, message.find("\n\n")));
}

/// The product of factors, in which constants stop short of overflow.
Expr capacity(std::span<const Expr> factors) {
  Expr total = 1;
  for (const Expr& factor : factors) {
    const double estimate = as_number(total).value_or(1) * as_number(factor).value_or(1);
    total = estimate < 0x1p47 ? total * factor : std::int64_t{1} << 47;
  }
  return total;
}

/// Where a stage is placed in a loop, its part may be smaller than any that can be told now.
void expect_cover(const State& state, IterId loop, std::span<const Expr> factors) {
  const Stage& stage = state->stages[state->iters[loop].stage];
  const Expr extent = full_extents(stage).at(loop);
  if (stage.compute_at != none || can_prove(extent <= capacity(factors))) return;
  refuse(*state, fmt::format("the factors {} do not cover the {} iterations of the loop {}; leave "
                             "one of them out",
                             to_string(factors), to_string(extent), loop_name(*state, loop)));
}

}  // namespace

Schedule::Schedule(std::vector<Tensor> inputs, std::vector<Tensor> outputs)
    : Schedule(plain_state(std::move(inputs), std::move(outputs))) {}

Schedule::Schedule(ScheduleState state)
    : state_(std::make_shared<const ScheduleState>(std::move(state))) {}

const ScheduleState& state_of(const Schedule& schedule) { return *schedule.state_; }

Schedule schedule_of(ScheduleState state) { return Schedule(std::move(state)); }

Tensor Schedule::stage(std::string_view name) const {
  std::vector<Tensor> found;
  std::vector<std::string> names;
  for (const Stage& stage : state_->stages) {
    for (const Tensor& tensor : stage.tensors()) {
      names.push_back(tensor.name());
      if (tensor.name() == name) found.push_back(tensor);
    }
  }
  if (found.empty()) {
    refuse(*state_, fmt::format("there is no stage {:?}{}", name, did_you_mean(name, names)));
  }
  if (found.size() > 1) {
    refuse(*state_, fmt::format("{} stages are called {:?}; give the tensor", found.size(), name));
  }
  return found[0];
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
  return split_once(state_, StepKind::Split, loop, std::move(factor), tail);
}

std::vector<Loop> Schedule::split(Loop loop, const std::vector<std::optional<Expr>>& factors,
                                  Tail tail) {
  const auto is_open = [](const std::optional<Expr>& factor) { return !factor.has_value(); };
  if (factors.size() < 2 || std::ranges::count_if(factors, is_open) > 1) {
    refuse(*state_, "a split takes two factors or more, of which one at most is left out");
  }
  std::vector<Expr> sizes;
  for (const std::optional<Expr>& factor : factors) {
    // A trial checks the loop and the factor, and gives that as an index.
    State trial = state_;
    split_once(trial, StepKind::Split, loop, factor.value_or(1), tail);
    sizes.push_back(trial->trace.back().factor);
  }
  std::size_t open = std::ranges::find_if(factors, is_open) - factors.begin();
  if (open == factors.size()) {
    expect_cover(state_, loop.id, sizes);
    open = 0;
  }
  State state = state_;
  std::vector<Loop> loops(sizes.size());
  loops[open] = loop;
  for (std::size_t i = open; i + 1 < sizes.size(); ++i) {
    const Expr inner = capacity(std::span(sizes).subspan(i + 1));
    std::tie(loops[i], loops[i + 1]) = split_once(state, StepKind::Split, loops[i], inner, tail);
  }
  for (std::size_t i = 0; i < open; ++i) {
    std::tie(loops[i], loops[open]) =
        split_once(state, StepKind::SplitInto, loops[open], sizes[i], tail);
  }
  state_ = state;
  return loops;
}

std::array<Loop, 4> Schedule::tile(Loop y, Loop x, Expr y_factor, Expr x_factor) {
  return all_or_nothing(*this, [&](Schedule& trial) {
    const auto [y_outer, y_inner] = trial.split(y, y_factor);
    const auto [x_outer, x_inner] = trial.split(x, x_factor);
    trial.reorder({y_outer, x_outer, y_inner, x_inner});
    return std::array{y_outer, x_outer, y_inner, x_inner};
  });
}

Loop Schedule::fuse(const std::vector<Loop>& loops) {
  if (loops.empty()) refuse(*state_, "there are no loops to fuse");
  return all_or_nothing(*this, [&](Schedule& trial) {
    State& state = trial.state_;
    Loop whole = loops[0];
    if (state->position(id_of(state, whole)) == none) refuse(*state, "the first loop is stale");
    for (std::size_t i = 1; i < loops.size(); ++i) {
      state = after(state, {StepKind::Fuse, {}, {whole.id, id_of(state, loops[i])}});
      whole = newest_loop(state);
    }
    return whole;
  });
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

void Schedule::store_at(const Tensor& stage, Loop loop) {
  state_ = after(state_, {StepKind::StoreAt, {id_of(state_, stage)}, {id_of(state_, loop)}});
}

void Schedule::store_root(const Tensor& stage) {
  state_ = after(state_, {StepKind::StoreRoot, {id_of(state_, stage)}});
}

void Schedule::compute_inline(const Tensor& stage) {
  state_ = after(state_, {StepKind::ComputeInline, {id_of(state_, stage)}});
}

Tensor Schedule::cache_write(const Tensor& stage) {
  state_ = after(state_, {StepKind::CacheWrite, {id_of(state_, stage)}});
  return state_->stages.back().tensor;
}

Tensor Schedule::cache_read(const Tensor& tensor, const std::vector<Tensor>& readers,
                            std::vector<int> order, Expr panel) {
  Step step{.kind = StepKind::CacheRead,
            .tensors = {id_of(state_, tensor)},
            .factor = std::move(panel),
            .axes = std::move(order)};
  for (const Tensor& reader : readers) step.tensors.push_back(id_of(state_, reader));
  state_ = after(state_, step);
  return state_->stages.back().tensor;
}

Tensor Schedule::rfactor(Loop loop, int axis) {
  state_ =
      after(state_, {.kind = StepKind::Rfactor, .loops = {id_of(state_, loop)}, .axes = {axis}});
  return state_->stages.back().tensor;
}

void Schedule::narrow_search(const Tensor& stage) {
  state_ = after(state_, {StepKind::NarrowSearch, {id_of(state_, stage)}});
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

void Schedule::tensorize(Loop loop, std::string_view multiplier) {
  Step step{.kind = StepKind::Tensorize, .loops = {id_of(state_, loop)}};
  try {
    step.multiplier = &multiplier_named(multiplier);
  } catch (const InvalidInput& error) {
    refuse(*state_, error.what());
  }
  state_ = after(state_, step);
}

void Schedule::pipeline(Loop loop, int buffers) {
  state_ = after(state_, {StepKind::Pipeline, {}, {id_of(state_, loop)}, buffers});
}

void Schedule::prefetch(const Tensor& tensor, Loop ahead, Loop within) {
  state_ = after(
      state_,
      {StepKind::Prefetch, {id_of(state_, tensor)}, {id_of(state_, ahead), id_of(state_, within)}});
}

void Schedule::specialize(Expr condition, const Schedule& variant) {
  if (!condition.defined()) refuse(*state_, "the condition is undefined");
  state_ = after(
      state_,
      {.kind = StepKind::Specialize, .factor = std::move(condition), .variant = variant.state_});
}

std::string Schedule::trace() const { return write_trace(*state_); }

void Schedule::replay(std::string_view trace) {
  if (!state_->trace.empty())
    refuse(*state_, "a trace is replayed on a schedule with no steps yet");
  State state = state_;
  for (const Step& step : read_trace(*state_, trace)) {
    const auto place = [&] { return fmt::format("step {} of the trace", state->trace.size() + 1); };
    state = with_context(place, [&] { return after(state, step); });
  }
  state_ = state;
}

}  // namespace tw
