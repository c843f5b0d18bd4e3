#include "tune/resume.h"

#include <algorithm>

#include "strategy/searched_schedule.h"

namespace tw::tuning {
namespace {

struct Recompiled {
  runner::Contender code;
  double cycles;
};

double cycles_of(const Task& task, const ScheduledKernel& kernel) {
  return task.estimate ? task.estimate(kernel.schedule).cycles : 0;
}

std::optional<Recompiled> recompile(const Task& task, const Record& record, const Target& target) {
  try {
    const ScheduledKernel kernel = restore_candidate(task.implementations, record, target).kernel;
    return Recompiled{task.compile(kernel), cycles_of(task, kernel)};
  } catch (const Error&) {
    return std::nullopt;  // It no longer applies.
  }
}

}  // namespace

Attempt resume(Effort& effort, const Target& target) {
  const Candidate standard = make_candidate(effort.task.implementations[0]);
  effort.standard.baseline = standard.record.identity();
  Attempt attempt = effort.attempt_for(standard.record);
  attempt.record.outcome = Outcome::Default;
  effort.standard_code = effort.task.compile(standard.kernel);
  effort.note_tried(standard.record, &*effort.standard_code);
  effort.search.note_built(standard.record);
  effort.leader_cycles = cycles_of(effort.task, standard.kernel);
  if (effort.task.estimate && standard.record.implementation != searched_name)
    effort.search.suggest(placements_like(state_of(standard.kernel.schedule)));
  std::erase_if(effort.records, [&](const Record& record) {
    return record.baseline != effort.standard.baseline && record.outcome != Outcome::Wrong;
  });
  for (const Record& record : effort.records) {
    effort.note_tried(record, nullptr);
    effort.search.note_measured(record);
    if (record.outcome == Outcome::Default) effort.standard = effort.leader = record;
  }
  effort.spent = static_cast<double>(effort.records.size());
  for (const Record& record : winners(effort.records)) {
    if (record.outcome == Outcome::Default) break;
    const std::optional<Recompiled> known = recompile(effort.task, record, target);
    if (!known) continue;
    effort.promote(record, known->code);
    effort.leader_cycles = known->cycles;
    break;
  }
  if (!effort.is_measured()) attempt.trial = {*effort.standard_code, *effort.standard_code};
  return attempt;
}

std::optional<Attempt> unfinished_attempt(Effort& effort, const Target& target) {
  const auto best = std::ranges::max_element(effort.records, {}, [&](const Record& record) {
    return effort.is_unconfirmed(record) ? record.speedup() : 0;
  });
  if (best == effort.records.end() || !effort.is_unconfirmed(*best)) return std::nullopt;
  const std::optional<Recompiled> known = recompile(effort.task, *best, target);
  if (!known) return std::nullopt;
  Attempt attempt = effort.second_attempt(*best, known->code);
  attempt.cycles = known->cycles;
  return attempt;
}

}  // namespace tw::tuning
