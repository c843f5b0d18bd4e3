#include "tune/effort.h"

#include <algorithm>
#include <cmath>

#include "schedule/guesser.h"
#include "strategy/searched_schedule.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace tw::tuning {
namespace {

/// Code that is this far behind is a poor yardstick, and takes long to run.
constexpr double far_behind = 1.5;

/// Code of many more instructions than this, for each stage, is slow to compile and never wins.
constexpr double ample_code = 600;

/// LLVM can take minutes over a rare schedule.
constexpr std::chrono::seconds max_time_to_compile{5};

/// Gives nothing if that takes too long.
std::optional<runner::Contender> compile_in_time(const Task& task, const ScheduledKernel& kernel) {
  const auto deadline = coarse_time() + max_time_to_compile;
  try {
    const InterruptScope scope([&] { return coarse_time() > deadline; });
    return task.compile(kernel);
  } catch (const Interrupted&) {
    return std::nullopt;
  }
}

/// The estimate beyond which a searched schedule is not worth a trial. The first ones have a long
/// way to go to the default, but nothing can be spared where even the leader is slow.
double hopeless_cycles(const Record& leader, double leader_cycles) {
  const double patience = leader.ms > 200 ? 1.2 : is_searched(leader.implementation) ? 3 : 8;
  // An estimate can be far too low, and no core takes over two nanoseconds for a cycle.
  return patience * std::max(leader_cycles, leader.ms * 1e6 / 2);
}

}  // namespace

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

Attempt Effort::first_attempt(std::span<const Proposal> alternatives) {
  Attempt attempt{this};
  std::optional<Candidate> best;
  double least = HUGE_VAL;
  for (const Proposal& proposal : alternatives) {
    try {
      const bool is_drawn = is_searched(proposal.implementation->name);
      std::optional<Guesser> guesser;
      if (is_drawn) guesser.emplace(proposal.seed, proposal.boldness);
      Candidate candidate = make_candidate(*proposal.implementation, proposal.wishes);
      if (is_drawn && identities.contains(candidate.record.identity())) continue;
      const LoopCost cost = task.estimate ? task.estimate(candidate.kernel.schedule) : LoopCost();
      const auto stages = static_cast<double>(state_of(candidate.kernel.schedule).order.size());
      const double bulk = cost.code / ((2 + stages) * ample_code);
      const bool is_hopeless = cost.cycles > hopeless_cycles(leader, leader_cycles) || bulk > 1;
      // Of two that are as fast, the shorter leaves time for more trials.
      const double score = cost.cycles * (1 + bulk / 2) * proposal.doubt;
      if ((is_drawn && is_hopeless) || score >= least) continue;
      least = score;
      attempt = attempt_for(candidate.record);
      attempt.cycles = cost.cycles;
      best = std::move(candidate);
    } catch (const Error& error) {
      if (!best) attempt.record.message = error.what();
    }
  }
  if (!best || identities.contains(attempt.record.identity())) return attempt;
  try {
    const auto code = is_searched(attempt.record.implementation)
                          ? compile_in_time(task, best->kernel)
                          : task.compile(best->kernel);
    if (!code) return {this};
    attempt.trial = {leader_code ? *leader_code : standard_code.value(), *code};
    attempt.record.outcome = Outcome::Measured;
    attempt.baseline_speedup = leader.speedup();
  } catch (const Error& error) {
    attempt.record.message = error.what();
  }
  return attempt;
}

void Effort::promote(const Record& record, const runner::Contender& code) {
  leader = record;
  leader_code = code;
  if (record.speedup() <= far_behind * yardstick_speedup) return;
  yardstick = code;
  yardstick_speedup = record.speedup();
}

Attempt Effort::second_attempt(const Record& record, const runner::Contender& code) {
  Attempt attempt = attempt_for(record);
  attempt.record.outcome = Outcome::Remeasured;
  attempt.trial = {yardstick ? *yardstick : standard_code.value(), code};
  attempt.baseline_speedup = yardstick_speedup;
  return attempt;
}

std::vector<Record> Effort::improvements() const {
  std::vector<Record> found = winners(records);
  std::erase_if(found, [](const Record& record) {
    return record.outcome == Outcome::Default || record.is_of_plugin();
  });
  return found;
}

Record Effort::withdraw(Record record, double speedup) {
  record.default_ms = record.ms * speedup;
  record.message = "withdrawn, since the whole model was slower with it";
  records.push_back(record);
  const std::vector<Record> left = improvements();
  leader = left.empty() ? standard : left[0];
  leader_code.reset();
  return record;
}

std::optional<Record> Effort::yield_to(const Rival& rival) {
  const std::vector<Record> ahead = winners(records);
  if (ahead.empty() || ahead[0].implementation == rival.name) return std::nullopt;
  Record record = attempt_for({.implementation = rival.name,
                               .expressions = fingerprint(ahead[0].identity()),
                               .trace = "null",
                               .outcome = Outcome::Remeasured,
                               .ms = ahead[0].ms / (min_speedup * min_speedup),
                               .default_ms = ahead[0].default_ms,
                               .message = "restored, since the whole model was slower without it"})
                      .record;
  record.baseline = ahead[0].baseline;
  return records.emplace_back(std::move(record));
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
    promote(record, attempt.trial.value().candidate);
    if (attempt.cycles > 0) leader_cycles = attempt.cycles;
    spent /= 2;
  }
}

TunedKernel Effort::summary() const {
  if (!is_measured()) return {task.name, task.implementations[0].name, task.uses, trials};
  const Record* best = &leader;
  for (const Record& record : records) {
    // One that was restored has no time of its own.
    const bool is_rival = record.is_of_plugin() && record.expressions.empty() &&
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
