// A schedule as data. The steps of steps.h change it, and lower/ turns it into loops.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "te/definition.h"
#include "tilewright/schedule.h"

namespace tw {

struct Multiplier;

using IterId = int;
using TensorId = int;  ///< Inputs come first, then stages.
constexpr int none = -1;

/// An axis of a stage, or a part or a product of axes. It counts from zero.
struct Iter {
  TensorId stage = none;
  std::string name;
  bool reduces = false;
  LoopKind kind = LoopKind::Serial;
  const Multiplier* multiplier = nullptr;  ///< Computes the loops from this one inward.
  int buffers = 1;                         ///< Of each copy that is computed at this loop.
};

/// `whole` runs through the same points as `outer` and `inner` together.
struct Relation {
  bool fuses = false;  ///< Whether `whole` is the new one.
  IterId whole = none, outer = none, inner = none;
  Expr factor;  ///< Of a split; see `split_factor`.
  Tail tail = Tail::Peel;
  bool counts_pieces = false;  ///< Whether `factor` is the outer extent, and not the inner.
};

/// An input has no definition and no loops.
struct Stage {
  Tensor tensor;
  std::shared_ptr<const Definition> definition;  ///< Steps rewrite this, never the tensor's own.
  std::vector<Tensor> reads;
  std::vector<IterId> roots;  ///< For the definition's axes, then for those of its reduction.
  std::vector<Relation> relations;
  std::vector<IterId> loops;  ///< From the outside in.
  IterId compute_at = none;
  std::optional<IterId> store_at;  ///< If it was given.

  /// Its one tensor, or all that its statements write.
  std::vector<Tensor> tensors() const {
    return definition && definition->body ? definition->outputs : std::vector{tensor};
  }
};

struct PrefetchHint {
  TensorId tensor = none;
  IterId ahead = none, within = none;
};

enum class StepKind : std::uint8_t {
  Split,
  Fuse,
  Reorder,
  ComputeAt,
  ComputeRoot,
  ComputeInline,
  CacheWrite,
  Vectorize,
  Unroll,
  Parallel,
  Prefetch,
  Bind,
  SplitInto,  ///< The factor counts the pieces.
  StoreAt,
  StoreRoot,
  CacheRead,
  Rfactor,
  Specialize,  ///< The factor is the condition.
  Tensorize,
  Pipeline,  ///< The factor counts the buffers.
  NarrowSearch,
};

constexpr LoopKind bound_kind(GpuAxis axis) {
  return static_cast<LoopKind>(static_cast<int>(LoopKind::BlockX) + static_cast<int>(axis));
}

/// One primitive with its operands. Ids are handed out in order, so steps can be replayed.
struct Step {
  StepKind kind = StepKind::Split;
  std::vector<TensorId> tensors;
  std::vector<IterId> loops;
  Expr factor;
  Tail tail = Tail::Peel;
  GpuAxis axis = GpuAxis::BlockX;
  std::vector<int> axes;  ///< The order of a `CacheRead`, or the new axis of an `Rfactor`.
  std::shared_ptr<const ScheduleState> variant;
  const Multiplier* multiplier = nullptr;
};

struct ScheduleState {
  std::uint64_t identity = 0;
  std::vector<Tensor> inputs, outputs;
  std::vector<Stage> stages;    ///< By `TensorId`.
  std::vector<TensorId> order;  ///< The stages that are computed, producers first.
  std::vector<Iter> iters;
  std::vector<PrefetchHint> prefetches;
  std::vector<Step> trace;
  bool is_default = false;      ///< Whether `auto_schedule` took the last step.
  std::string target = "host";  ///< What `build` compiles for, unless it is told otherwise.

  /// The stage that writes `tensor`, or the input that it is. Gives `none` for a stranger.
  TensorId find(const Tensor& tensor) const;
  bool is_output(TensorId stage) const;
  std::vector<TensorId> consumers(TensorId stage) const;

  /// Where a loop is among those of its stage; `none` if it is stale.
  int position(IterId loop) const;

  /// The loops around a stage, and those down to and including a loop, from the outside in.
  std::vector<IterId> loops_around(TensorId stage) const;
  std::vector<IterId> path_to(IterId loop) const;

  /// Gives a stage a definition, with plain loops.
  void define(TensorId stage, Definition definition);

  /// Changes the expressions of a stage, and keeps its loops.
  void redefine(TensorId stage, Definition definition);
};

const ScheduleState& state_of(const Schedule& schedule);
Schedule schedule_of(ScheduleState state);

/// The number of threads of a run, which a factor or a condition may depend on.
Expr threads();

/// The state of a schedule that has had no steps.
ScheduleState plain_state(std::vector<Tensor> inputs, std::vector<Tensor> outputs);

/// The most iterations of each iterator of a stage, when that is computed whole.
std::map<IterId, Expr> full_extents(const Stage& stage);

/// The most iterations of the inner loop of a split, if the whole has `extent`.
Expr split_factor(const Relation& split, const Expr& extent);

/// The symbolic sizes that the stages depend on, in an order that structure alone decides.
std::vector<Expr> symbols_of(const ScheduleState& state);

/// Text that is equal only for schedules that lower to the same function, names apart.
std::string structural_key(const ScheduleState& state);

/// The loops with their names, without extents or statements.
std::string outline(const ScheduleState& state);

}  // namespace tw
