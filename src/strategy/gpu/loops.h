// Loop arrangements that suit any stage on a GPU.
#pragma once

#include <vector>

#include "target/machines.h"
#include "tilewright/schedule.h"

namespace tw::gpu {

/// Several warps hide each other's waits, and every device runs this many in a block.
constexpr std::int64_t block_threads = 256;

/// A GPU is busy once each of its multiprocessors has a block of that size.
inline std::int64_t busy_threads(const Gpu& gpu) { return gpu.multiprocessors * block_threads; }

/// The elements that one access moves.
constexpr std::int64_t vector_lanes = 4;

/// `vector_lanes` if a run of `extent` elements is certainly whole vectors, and otherwise 1.
std::int64_t lanes_in(const Expr& extent);

/// `index < extent`, in a form that is the same for all lanes of a vector if there is one.
Expr is_below(const Expr& index, const Expr& extent);

/// The next multiple of `step`.
Expr rounded_up(const Expr& size, std::int64_t step);

/// Whether an element reads neighbouring memory as `axis` advances.
bool runs_along(const Expr& element, const Expr& axis);

/// Gives each iteration of the adjacent `loops` its own thread, and returns the loop over threads.
Loop spread_over_grid(Schedule& s, const std::vector<Loop>& loops, std::int64_t threads);

/// Has a block's threads take turns at the adjacent `loops`, `lanes` iterations at a time. Gives
/// the loop over the turns.
Loop spread_over_threads(Schedule& s, const std::vector<Loop>& loops, std::int64_t threads,
                         GpuAxis axis, std::int64_t lanes = 1);

/// Has each thread fold a part of the adjacent reduction `loops`, and then combines the parts.
void reduce_over_threads(Schedule& s, const std::vector<Loop>& loops, std::int64_t threads,
                         GpuAxis axis);

}  // namespace tw::gpu
