#include "tune/effort.h"

#include <algorithm>

#include "support/text.h"

namespace tw::tuning {

bool Effort::is_unconfirmed(const Record& record) const {
  const auto settles = [identity = record.identity()](const Record& other) {
    return other.outcome != Outcome::Measured && other.identity() == identity;
  };
  return record.outcome == Outcome::Measured && is_measured() &&
         record.speedup() >= min_speedup * leader.speedup() &&
         std::ranges::none_of(records, settles);
}

Attempt Effort::attempt_for(Record record) {
  record.key = task.key;
  record.flops = task.flops;
  record.bytes = task.bytes;
  record.baseline = standard.baseline;
  return {this, std::move(record)};
}

Attempt Effort::first_attempt(const Proposal& proposal) {
  Attempt attempt{this};
  try {
    const Candidate candidate = make_candidate(*proposal.implementation, proposal.wishes);
    attempt = attempt_for(candidate.record);
    if (identities.contains(attempt.record.identity())) return attempt;
    attempt.trial = {leader_code ? *leader_code : standard_code.value(),
                     task.compile(candidate.kernel)};
    attempt.record.outcome = Outcome::Measured;
    attempt.baseline_speedup = leader.speedup();
  } catch (const Error& error) {
    attempt.record.message = error.what();
  }
  return attempt;
}

Attempt Effort::second_attempt(const Record& record, const runner::Contender& code) {
  Attempt attempt = attempt_for(record);
  attempt.record.outcome = Outcome::Remeasured;
  attempt.trial = {standard_code.value(), code};
  return attempt;
}

bool Effort::note_tried(const Record& record, const runner::Contender* code) {
  if (!identities.insert(record.identity()).second) return false;
  return code == nullptr ||
         libraries.insert(record.implementation + fingerprint(bytes_text(code->library))).second;
}

void Effort::note_measured(const Attempt& attempt) {
  const Record& record = attempt.record;
  records.push_back(record);
  search.note_measured(record);
  if (record.outcome == Outcome::Default) standard = leader = record;
  if (record.outcome == Outcome::Remeasured && !record.is_of_plugin() &&
      record.speedup() >= std::max(min_speedup, leader.speedup())) {
    leader = record;
    leader_code = attempt.trial.value().candidate;
    spent /= 2;
  }
}

TunedKernel Effort::summary() const {
  if (!is_measured()) return {task.name, task.implementations[0].name, task.uses, trials};
  const Record* best = &leader;
  for (const Record& record : records) {
    const bool is_rival = record.is_of_plugin() &&
                          std::ranges::count(task.rivals, record.implementation, &Rival::name) > 0;
    if (is_rival && record.speedup() > std::max(min_speedup, best->speedup())) best = &record;
  }
  return {.name = task.name,
          .implementation = best->implementation,
          .uses = task.uses,
          .trials = trials,
          .before_ms = standard.ms,
          .after_ms = standard.ms / best->speedup()};
}

}  // namespace tw::tuning
