#include "tune/measurer.h"

namespace tw::tuning {
namespace {

using runner::Trial;
using runner::TrialResult;

constexpr double seconds_to_measure = 0.03;
constexpr double seconds_to_remeasure = 0.2;

Outcome failure_of(const TrialResult& result) {
  return result.status == "wrong"     ? Outcome::Wrong
         : result.status == "crashed" ? Outcome::Crashed
         : result.status == "timeout" ? Outcome::Timeout
                                      : Outcome::Failed;
}

}  // namespace

void Measurer::measure(std::span<Attempt> attempts, const Done& done) {
  std::vector<Trial> trials;
  for (const Attempt& attempt : attempts) {
    Trial& trial = trials.emplace_back(attempt.trial.value());
    trial.threads = options_.threads;
    trial.footprint = footprint_;
    trial.seconds =
        attempt.record.outcome == Outcome::Remeasured ? seconds_to_remeasure : seconds_to_measure;
    // A slow kernel is not a hung one, and how slow the default is has yet to be seen.
    const double default_ms = attempt.effort->standard.ms;
    trial.timeout =
        default_ms > 0 ? options_.timeout + 20 * default_ms / 1000 : 6 * options_.timeout;
  }
  workers_.measure(trials,
                   [&](std::size_t i, const TrialResult& result) { done(attempts[i], result); });
}

void Measurer::measure_twice_if_lost(std::vector<Attempt> attempts, const Done& done) {
  std::vector<Attempt> lost;
  measure(attempts, [&](Attempt& attempt, const TrialResult& result) {
    if (result.status == "crashed") return lost.push_back(attempt);
    done(attempt, result);
  });
  measure(lost, done);
}

std::optional<TrialResult> Measurer::measure_model(Trial trial, double seconds,
                                                   double expected_ms) {
  trial.threads = options_.threads;
  trial.is_model = true;
  trial.seconds = seconds;
  trial.timeout = 6 * options_.timeout + seconds + 100 * expected_ms / 1000;
  std::optional<TrialResult> found;
  for (int turn = 0; turn < 2 && (turn == 0 || (found && found->status != "ok")); ++turn)
    workers_.measure({&trial, 1}, [&](std::size_t, const TrialResult& result) { found = result; });
  return found;
}

void complete_record(Attempt& attempt, const TrialResult& result) {
  Record& record = attempt.record;
  const bool is_default = record.outcome == Outcome::Default;
  const bool succeeded = result.status == "ok" && result.ms > 0;
  if (!succeeded) record.outcome = failure_of(result);
  record.ms = succeeded ? result.ms : 0;
  record.default_ms = is_default ? record.ms : result.baseline_ms * attempt.baseline_speedup;
  record.threads = result.threads;
  record.message = result.message.substr(0, result.message.find('\n'));
}

}  // namespace tw::tuning
