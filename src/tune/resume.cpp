#include "tune/resume.h"

#include <algorithm>
#include <cmath>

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

/// Whether a record was measured at the sizes and on the threads of this run.
bool is_current(const Record& record, const Task& task, int threads) {
  const auto agree = [](double a, double b) { return std::abs(a - b) <= 1e-6 * a; };
  return agree(record.flops, task.flops) && agree(record.bytes, task.bytes) &&
         (threads == 0 || record.threads == 0 || record.threads == threads);
}

/// The same for a winner, whose slowest measurement need not be its latest.
bool is_confirmed(const Record& winner, const Effort& effort, int threads) {
  return std::ranges::any_of(
      effort.records, [&, identity = winner.identity()](const Record& other) {
        return other.outcome == Outcome::Remeasured && is_current(other, effort.task, threads) &&
               other.identity() == identity;
      });
}

}  // namespace

Attempt resume(Effort& effort, const Target& target, int threads) {
  const Candidate standard = make_candidate(effort.task.implementations[0]);
  effort.standard.baseline = standard.record.identity();
  Attempt attempt = effort.attempt_for(standard.record);
  attempt.record.outcome = Outcome::Default;
  effort.standard_code = effort.task.compile(standard.kernel);
  effort.note_tried(standard.record, &*effort.standard_code);
  effort.search.note_built(standard.record);
  effort.leader_cycles = cycles_of(effort.task, standard.kernel);
  if (effort.task.estimate && !is_searched(standard.record.implementation))
    effort.search.suggest(placements_like(state_of(standard.kernel.schedule)));
  std::erase_if(effort.records, [&](const Record& record) {
    return record.baseline != effort.standard.baseline && record.outcome != Outcome::Wrong;
  });
  std::erase_if(effort.records, [&](const Record& record) {
    return record.outcome == Outcome::Measured && !is_current(record, effort.task, threads);
  });
  for (const Record& record : effort.records) {
    const bool is_stale = !is_current(record, effort.task, threads);
    if (!is_stale || !record.is_of_plugin()) effort.note_tried(record, nullptr);
    if (is_stale) continue;
    effort.search.note_measured(record);
    effort.spent += 1;
    if (record.outcome == Outcome::Default) effort.standard = effort.leader = record;
  }
  for (const Record& record : effort.improvements()) {
    if (!is_confirmed(record, effort, threads)) continue;
    const std::optional<Recompiled> known = recompile(effort.task, record, target);
    if (!known) continue;
    effort.promote(record, known->code);
    effort.leader_cycles = known->cycles;
    break;
  }
  if (!effort.is_measured()) attempt.trial = {*effort.standard_code, *effort.standard_code};
  return attempt;
}

std::vector<Attempt> unfinished_attempts(Effort& effort, const Target& target, int threads) {
  if (!effort.is_measured()) return {};
  std::vector<Record> due = effort.improvements();
  std::erase_if(due, [&](const Record& record) { return is_confirmed(record, effort, threads); });
  const auto best = std::ranges::max_element(effort.records, {}, [&](const Record& record) {
    return effort.is_unconfirmed(record) ? record.speedup() : 0;
  });
  if (effort.is_unconfirmed(*best)) due.push_back(*best);
  std::vector<Attempt> attempts;
  for (const Record& record : due) {
    if (const std::optional<Recompiled> known = recompile(effort.task, record, target))
      attempts.emplace_back(effort.second_attempt(record, known->code)).cycles = known->cycles;
  }
  return attempts;
}

}  // namespace tw::tuning
