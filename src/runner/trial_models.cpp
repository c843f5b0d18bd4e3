// Two builds of a whole model, timed in turns.
#include <algorithm>

#include "runner/trial.h"
#include "runner/trial_data.h"
#include "runtime/measure.h"
#include "runtime/samples.h"

namespace tw::runner {
namespace {

using runtime::Clock;

constexpr std::size_t min_rounds = 7;

/// A turn has a run that fills the caches, and then at least one more.
constexpr int min_runs = 2;
constexpr double seconds_of_a_turn = 0.005;

/// The runtime knows best what to put in an input, but not which sizes are wanted.
std::vector<Array> inputs_for(runtime::Session& session, std::span<const TrialInput> inputs) {
  const std::vector<TensorInfo>& infos = session.metadata().inputs;
  std::map<std::string, Array> given;
  for (std::size_t i = 0; i < std::min(inputs.size(), infos.size()); ++i) {
    const auto is_open = [](const Dim& dim) { return std::holds_alternative<std::string>(dim); };
    if (inputs[i].contents.bytes() > 0 || std::ranges::any_of(infos[i].shape, is_open))
      given[infos[i].name] = make_input(inputs[i]);
  }
  return runtime::sample_inputs(session, given).inputs;
}

double least_ms(runtime::Session& session, std::span<const Array> inputs) {
  const Deadline end = seconds_from_now(seconds_of_a_turn);
  Clock::duration least = Clock::duration::max();
  for (int run = 0; run < min_runs || Clock::now() < end; ++run) {
    const Clock::time_point start = Clock::now();
    session.run_from(session.state(), inputs);
    least = std::min(least, Clock::now() - start);
  }
  return std::max(runtime::milliseconds(least), 1e-6);
}

}  // namespace

TrialResult race_models(const Trial& trial) {
  const auto open = [&](const Contender& contender) {
    return runtime::Session(std::make_shared<runtime::Library>(std::span(&contender.library, 1)),
                            trial.threads);
  };
  runtime::Session baseline = open(trial.baseline);
  runtime::Session candidate = open(trial.candidate);
  const std::vector<Array> inputs = inputs_for(baseline, trial.baseline.inputs);
  const Deadline enough = seconds_from_now(trial.seconds);
  const Deadline too_long = seconds_from_now(trial.timeout / 4);
  std::vector<TrialResult> rounds;
  do {
    TrialResult& round = rounds.emplace_back(TrialResult{"ok"});
    const bool goes_first = rounds.size() % 2 == 0;
    if (goes_first) round.ms = least_ms(candidate, inputs);
    round.baseline_ms = least_ms(baseline, inputs);
    if (!goes_first) round.ms = least_ms(candidate, inputs);
    round.threads = baseline.threads();
  } while (Clock::now() < (rounds.size() < min_rounds ? too_long : enough));
  std::ranges::sort(rounds, {}, [](const TrialResult& r) { return r.baseline_ms / r.ms; });
  return rounds[(rounds.size() - 1) / 2];
}

}  // namespace tw::runner
