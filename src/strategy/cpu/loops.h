// Loop arrangements that suit any stage on a CPU.
#pragma once

#include <vector>

#include "target/target.h"
#include "te/definition.h"
#include "tilewright/schedule.h"

namespace tw::cpu {

/// Into how many parts to cut a loop of `extent` iterations, so that with each of the `others`
/// loops' iterations beside them all threads end at about the same time. It is a formula of the
/// number of threads, unless the `least` parts are enough for many.
///
/// Tasks that cost little to start come with the vector `operations` of them all. As far as those
/// repay it, each thread gets several, so that the others can make up for a slow one.
Expr count_parts(const Expr& extent, const Expr& others, const Expr& least = 1,
                 const Expr& operations = {});

/// Whether tasks divide evenly among up to 16 threads. Blocks that make their own tiles need code
/// for each height of a tile once their size follows the threads, so they stay fixed if this holds.
bool divides_evenly(const Expr& tasks);

/// Gives a loop over that many parts, which differ by one iteration at most, and one within them.
std::pair<Loop, Loop> split_into(Schedule& s, Loop loop, const Expr& extent, const Expr& parts,
                                 std::int64_t unit = 1);

/// A stage that is computed whole, and those that are computed piece by piece inside it.
struct Nest {
  Tensor host;
  std::vector<Tensor> tenants;
  std::vector<int>
      shared_axes;  ///< Of the host. Splitting these repeats none of the tenants' work.
};

/// A nest with no tenants yet.
Nest nest_of(const Schedule& s, const Tensor& host);

/// Where a large reduction over several axes has too few results for many threads, as in a global
/// pool, gives a stage with a partial result for each point of its first long axis.
std::optional<Tensor> divide_reduction(Schedule& s, const Tensor& stage, const Target& target);

/// Lets each `argmin` and `argmax` along a long row of memory read that once.
void narrow_searches(Schedule& s);

/// Makes the outer loops parallel, places the tenants, and vectorizes every stage.
void schedule_nest(Schedule& s, const Nest& nest, const Target& target);

/// The same for each of some stages, alone. It passes over those that are undefined, or inputs.
void schedule_whole(Schedule& s, const std::vector<Tensor>& stages, const Target& target);

/// Gives the loop over vectors. The loop over lanes goes inside all the stage's others.
Loop split_lanes(Schedule& s, const Tensor& stage, Loop loop, std::int64_t lanes);

/// Vectorizes a stage that has been placed, along whichever loop steps through memory.
void vectorize_stage(Schedule& s, const Tensor& stage, const Target& target);

/// Vectorizes the host of a nest along the axes after `row_axis`, whose loop is its outermost.
/// Gives the loop for the tenants to be computed in.
Loop vectorize_rows(Schedule& s, const Nest& nest, int row_axis, const Target& target);

/// Whether a stage's last axis is too short for a vector, but runs on into the one before, as the
/// colours of an image do. Only a host with no tenants can be vectorized across the two.
bool is_interleaved(const Schedule& s, const Tensor& stage, const Target& target);

/// The elements of a stage that fill a vector.
std::int64_t vector_lanes(const Schedule& s, const Tensor& stage, const Target& target);

/// Whether `reader` is one formula, of the shape of `stage`, that takes each element where it lies.
bool is_read_in_place(const Schedule& s, const Tensor& stage, const Tensor& reader);

/// A stage's loops, without those around it.
std::vector<Loop> own_loops(const Schedule& s, const Tensor& stage);

/// Those of a stage's loops that are not among `some`.
std::vector<Loop> other_loops(const Schedule& s, const Tensor& stage,
                              const std::vector<Loop>& some);

/// Whether so many vector operations repay handing them to other threads.
bool repays_threads(double operations);

}  // namespace tw::cpu
