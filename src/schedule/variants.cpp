#include "schedule/variants.h"

#include "schedule/steps.h"

namespace tw {
namespace {

/// A schedule that is given as its own variant doubles in size with each level.
constexpr int max_levels = 8;

}  // namespace

void check_nesting(const ScheduleState& variant, int level) {
  demand(level <= max_levels, "variants are nested more than {} deep", max_levels);
  for (const Step& step : variant.trace) {
    if (step.variant) check_nesting(*step.variant, level + 1);
  }
}

Schedule without_variants(const Schedule& schedule) {
  ScheduleState state = state_of(schedule);
  std::erase_if(state.trace, [](const Step& step) { return step.variant != nullptr; });
  return schedule_of(std::move(state));
}

Schedule with_variant(const Schedule& schedule, std::size_t step, const Schedule& variant) {
  ScheduleState state = state_of(schedule);
  state.trace.at(step).variant = std::make_shared<const ScheduleState>(state_of(variant));
  return schedule_of(std::move(state));
}

}  // namespace tw
