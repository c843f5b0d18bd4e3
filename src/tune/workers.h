#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "runner/connection.h"
#include "runner/trial.h"
#include "tilewright/tune.h"

namespace tw::tuning {

/// The processes that measure: one here, one behind a runner, or one on each node of a cluster.
class Workers {
 public:
  /// `gives_up` is asked several times a second whenever there is waiting to do.
  Workers(const TuneOptions& options, std::function<bool()> gives_up);

  /// Starts them if need be. Throws `Error` if they cannot be reached.
  int devices();

  /// Calls `done` with each result as it comes. A worker that dies or hangs fails its trial, and is
  /// replaced. After giving up, the remaining trials have no result.
  void measure(std::span<const runner::Trial> trials,
               const std::function<void(std::size_t, const runner::TrialResult&)>& done);

 private:
  std::string command_;
  std::function<bool()> gives_up_;
  std::unique_ptr<runner::Connection> connection_;
  std::int64_t next_id_ = 1;
};

}  // namespace tw::tuning
