#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "tune/effort.h"
#include "tune/workers.h"

namespace tw::tuning {

/// Has workers carry out the trials of attempts.
class Measurer {
 public:
  using Done = std::function<void(Attempt&, const runner::TrialResult&)>;

  /// `footprint` is the workload's, and `gives_up` is for `Workers`.
  Measurer(const TuneOptions& options, std::int64_t footprint, std::function<bool()> gives_up)
      : options_(options), footprint_(footprint), workers_(options, std::move(gives_up)) {}

  int devices() { return workers_.devices(); }

  /// Calls `done` with each result as it comes.
  void measure(std::span<Attempt> attempts, const Done& done);

  /// For code that is known to be good, where a lost worker would cost far more than one trial.
  void measure_twice_if_lost(std::vector<Attempt> attempts, const Done& done);

  /// Times two builds of a whole model for about so many seconds. Gives nothing after giving up.
  std::optional<runner::TrialResult> measure_model(runner::Trial trial, double seconds,
                                                   double expected_ms);

 private:
  const TuneOptions& options_;
  std::int64_t footprint_;
  Workers workers_;
};

/// Gives the attempt's record its times, or else the outcome of its failure and a time of 0.
void complete_record(Attempt& attempt, const runner::TrialResult& result);

}  // namespace tw::tuning
