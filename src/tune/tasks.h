// What there is to tune.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runner/trial.h"
#include "strategy/candidates.h"
#include "tilewright/tune.h"
#include "tune/loop_cost.h"

namespace tw::tuning {

/// An outside library that might compute a task's kernel.
struct Rival {
  std::string name;

  /// Its trial against the default, unless it refuses the kernel.
  std::function<std::optional<runner::Trial>()> compile;
};

/// One distinct kernel. Its functions may be called from several threads.
struct Task {
  KernelKey key;
  std::string name;
  std::int64_t uses = 0;
  double flops = 0, bytes = 0;
  bool has_open_sizes = false;
  bool is_wanted =
      true;  ///< Otherwise `only` leaves it out, but its records still bear on the model.
  std::vector<KernelImplementation> implementations;  ///< The default is first.
  std::vector<Rival> rivals;
  std::function<runner::Contender(const ScheduledKernel&)> compile;

  /// A guess at a schedule's cycles. It is null unless one implementation is the searched one.
  std::function<LoopCost(const Schedule&)> estimate;
};

struct Workload {
  std::vector<Task> tasks;
  std::int64_t footprint = 0;  ///< The bytes that one run of the whole model touches.
  std::map<std::string, std::int64_t> sizes;  ///< The open sizes of the inputs.

  /// The whole model, under the options' records or under none. It is null for a user's kernel.
  std::function<runner::Contender(bool tuned)> compile;
};

/// The kernels that compiling would make, with those that `options.libs` could take. The result
/// refers to its three arguments. Throws `InvalidInput` if `options.only` matches nothing.
Workload find_tasks(const Network& network, const TuneOptions& options, const Target& target);
Workload find_tasks(const Schedule& schedule, const TuneOptions& options, const Target& target);

}  // namespace tw::tuning
