// Schedules: how the loops of tensor expressions are arranged. No step changes a result, apart from
// the order in which a reduction combines its values.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tilewright/te.h"

namespace tw {

struct ScheduleState;

/// A loop of one schedule. It is stale once it has been split or fused.
struct Loop {
  int id = -1;
  std::uint64_t schedule = 0;
};

/// What a split does when its factor does not divide the loop.
enum class Tail : std::uint8_t {
  Peel,     ///< The last piece is shorter: 13 by 6 gives 6, 6, 1.
  Balance,  ///< As many pieces, which differ by one at most: 13 by 6 gives 5, 4, 4.
};

/// An axis of a GPU's grid of blocks, or of the threads in a block.
enum class GpuAxis : std::uint8_t { BlockX, BlockY, BlockZ, ThreadX, ThreadY, ThreadZ };

/// A step that is illegal throws `ScheduleError` and leaves the schedule as it was. A stage is
/// named by its tensor.
class Schedule {
 public:
  /// Plain loops: each stage is computed whole, one after another.
  Schedule(std::vector<Tensor> inputs, std::vector<Tensor> outputs);

  /// The one stage or input of this name.
  Tensor stage(std::string_view name) const;

  /// The loops around a stage, then its own, from the outside in.
  std::vector<Loop> get_loops(const Tensor& stage) const;

  /// Gives an outer loop, and an inner one of at most `factor` iterations.
  std::pair<Loop, Loop> split(Loop loop, Expr factor, Tail tail = Tail::Peel);

  /// Gives a loop of at most that many iterations for each factor. One may be left out, and takes
  /// what remains; otherwise they must cover the loop.
  std::vector<Loop> split(Loop loop, const std::vector<std::optional<Expr>>& factors,
                          Tail tail = Tail::Peel);

  /// Splits two loops, and gives the outer halves of both, followed by the inner ones.
  std::array<Loop, 4> tile(Loop y, Loop x, Expr y_factor, Expr x_factor);

  /// Joins adjacent loops, given from the outside in.
  Loop fuse(const std::vector<Loop>& loops);

  /// Puts loops of one stage in this order, in the places that they hold now.
  void reorder(const std::vector<Loop>& loops);

  /// Computes, in each iteration of `loop`, the part of `stage` that the iteration reads.
  void compute_at(const Tensor& stage, Loop loop);
  void compute_root(const Tensor& stage);

  /// Keeps the elements of `stage` for a whole iteration of `loop`, or for the whole run. Where it
  /// is computed further inside, a window that slides along an axis computes only what is new.
  void store_at(const Tensor& stage, Loop loop);
  void store_root(const Tensor& stage);

  /// Replaces each read of `stage` by its formula.
  void compute_inline(const Tensor& stage);

  /// Makes `readers`, or else all, read a new stage that copies `tensor`. Axis i of the copy is
  /// axis `order[i]` of the tensor. Given a `panel`, the last axis is then cut into panels of that
  /// many elements, padded with zeros, and a new first axis counts them.
  Tensor cache_read(const Tensor& tensor, const std::vector<Tensor>& readers = {},
                    std::vector<int> order = {}, Expr panel = {});

  /// Moves the computation, with its reduction loops, to a new stage, which `stage` then copies.
  Tensor cache_write(const Tensor& stage);

  /// Gives a new stage, with plain loops, that has a partial result for each iteration of the
  /// reduction loop along a new `axis`. The loop's stage combines them in one new loop.
  Tensor rfactor(Loop loop, int axis = 0);

  /// Lets an `argmin` or `argmax` keep the extremes of its row's blocks, and read only one again.
  void narrow_search(const Tensor& stage);

  /// A reduction loop can be vectorized if it is innermost; each lane then keeps a partial result.
  void vectorize(Loop loop);
  void unroll(Loop loop);
  void parallel(Loop loop);

  /// Spreads a loop over a GPU's blocks or threads. A reduction loop can be bound to threads if it
  /// is innermost. A stage that is computed in a block lives in shared memory, or in registers if
  /// no two threads touch one element; barriers are placed where they are needed.
  void bind(Loop loop, GpuAxis axis);

  /// Computes the loops from `loop` inward with the multiplier of this name. They run over the
  /// rows, the columns and the depth of a sum of products. A warp's multiplier takes `threadIdx.x`
  /// for its lanes, and may also be given just the rows and columns of a formula, whose elements
  /// then go to the lanes that hold those sums. Of all steps only this can round: a multiplier for
  /// tf32 does.
  void tensorize(Loop loop, std::string_view multiplier);

  /// On a GPU, the copies that are computed at `loop` get this many buffers, and are filled that
  /// many iterations ahead, less one.
  void pipeline(Loop loop, int buffers);

  /// While an iteration of `ahead` reads a block of the input `tensor`, fetches the equally large
  /// block after it, evenly spread over the loops from there down to `within`.
  void prefetch(const Tensor& tensor, Loop ahead, Loop within);

  /// Runs `variant`, a schedule of the same tensors, in place of this one where `condition` holds
  /// for the sizes of a run. Conditions are tested in the order in which they were given.
  void specialize(Expr condition, const Schedule& variant);

  /// The steps so far, as versioned JSON, which `replay` repeats on a schedule with no steps yet.
  std::string trace() const;
  void replay(std::string_view trace);

 private:
  friend const ScheduleState& state_of(const Schedule& schedule);
  friend Schedule schedule_of(ScheduleState state);
  explicit Schedule(ScheduleState state);

  std::shared_ptr<const ScheduleState> state_;
};

}  // namespace tw
