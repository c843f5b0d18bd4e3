#include "tune/resume.h"

#include <algorithm>

namespace tw::tuning {
namespace {

std::optional<runner::Contender> recompile(const Task& task, const Record& record,
                                           const Target& target) {
  try {
    return task.compile(restore_candidate(task.implementations, record, target).kernel);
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
    effort.leader_code = recompile(effort.task, record, target);
    if (!effort.leader_code) continue;
    effort.leader = record;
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
  const std::optional<runner::Contender> code = recompile(effort.task, *best, target);
  if (!code) return std::nullopt;
  return effort.second_attempt(*best, *code);
}

}  // namespace tw::tuning
