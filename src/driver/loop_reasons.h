// Why a lowered loop is as it is. A schedule's reasons are found by trying the step on it.
#pragma once

#include <string>
#include <vector>

#include "ir/stmt.h"
#include "schedule/state.h"

namespace tw {

/// A load or a store whose lanes would not be neighbours in memory, were `variable` the lane.
struct ScatteredAccess {
  Tensor tensor;
  bool is_store = false;
  std::string why;
};

/// Those anywhere in a loop of a flattened function. Of alike ones, it gives the first.
std::vector<ScatteredAccess> scattered_accesses(const Stmt& loop);

/// The loops of one schedule and of its variants. It refers to the schedule.
class LoopReasons {
 public:
  explicit LoopReasons(const ScheduleState& state) { add(state); }

  /// Such as "C.xi".
  std::string name(const Stmt& loop) const;

  /// The name of the stage that a tensor holds, or that lowering added it for. Else its own.
  std::string owner(const Tensor& tensor) const;
  bool has_stage(const Tensor& tensor) const { return !stages_of(tensor).empty(); }

  /// Of an innermost loop that is neither vectorized nor inside one that is.
  std::string why_scalar(const Stmt& loop) const;

  /// Of the stage that writes `result`, in loops of which none is parallel.
  std::string why_serial(const Tensor& result) const;

 private:
  /// A stage or a loop, in one of the schedules.
  struct Place {
    const ScheduleState* state;
    int id;
  };

  void add(const ScheduleState& state);
  std::vector<Place> stages_of(const Tensor& tensor) const;
  std::vector<Place> origins(const Stmt& loop) const;

  std::vector<const ScheduleState*> states_;
};

/// What a statement stores to, from the last store to the first, and each once.
std::vector<Tensor> results_of(const Stmt& stmt);

}  // namespace tw
