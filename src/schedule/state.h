// A schedule as data. The steps of steps.h change it, and lower/ turns it into loops.
#pragma once

#include <string>
#include <vector>

#include "te/definition.h"
#include "tilewright/schedule.h"

namespace tw {

using IterId = int;
using TensorId = int;  ///< Inputs come first, then stages.
constexpr int none = -1;

/// An axis of a stage, or a part or a product of axes. It counts from zero.
struct Iter {
  TensorId stage = none;
  std::string name;
  bool reduces = false;
  LoopKind kind = LoopKind::Serial;
};

/// `whole` runs through the same points as `outer` and `inner` together.
struct Relation {
  bool fuses = false;  ///< Whether `whole` is the new one.
  IterId whole = none, outer = none, inner = none;
  Expr factor;  ///< Of a split.
  Tail tail = Tail::Peel;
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
};

struct ScheduleState {
  std::uint64_t identity = 0;
  std::vector<Tensor> inputs, outputs;
  std::vector<Stage> stages;    ///< By `TensorId`.
  std::vector<TensorId> order;  ///< The stages that are computed, producers first.
  std::vector<Iter> iters;
  std::vector<PrefetchHint> prefetches;
  std::vector<Step> trace;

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
};

/// The axes of a definition, then those of its reduction.
Indices all_axes(const Definition& definition);

/// The same definition with `function` applied to each of its expressions.
Definition map_exprs(Definition definition, const ExprFunction& function);

/// The symbolic sizes that the stages depend on, in an order that structure alone decides.
std::vector<Expr> symbols_of(const ScheduleState& state);

/// Text that is equal only for schedules that lower to the same function, names apart.
std::string structural_key(const ScheduleState& state);

/// The loops with their names, without extents or statements.
std::string outline(const ScheduleState& state);

}  // namespace tw
