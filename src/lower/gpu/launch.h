// From a schedule to the launches of a GPU. Each pass has a file of its name.
#pragma once

#include <array>
#include <set>
#include <vector>

#include "ir/facts.h"
#include "lower/lower.h"
#include "target/target.h"

namespace tw::gpu {

/// No device runs more threads in a block.
constexpr std::int64_t max_threads = 1024;

/// A function that each thread of each block of a grid runs. Any number of thread axes become one.
struct Launch {
  Function function;  ///< What it allocates is private to a thread.
  std::vector<Tensor> shared;

  std::array<Expr, 3> grid;  ///< Formulas of the kernel's scalars.
  std::int64_t threads = 1;
  std::array<Expr, 3> block;  ///< The variables that tell a block which it is.
  Expr thread;
  Expr given = true;  ///< What holds of the scalars whenever the host starts it.

  /// What is known throughout the body.
  Facts facts() const;
  std::int64_t shared_bytes() const;
};

/// Its loops over blocks and threads are written out.
std::string to_string(const Launch& launch);

struct LoweredKernel {
  Kernel host;  ///< Takes addresses on the device, starts the launches, and returns 1 on failure.
  std::vector<Launch> launches;
};

/// A launch for each stage that is computed whole. `aligned` says of each input, and then of each
/// output, whether its address is a multiple of `abi::device_alignment`.
LoweredKernel lower(const ScheduleState& state, const std::string& name, const Target& target,
                    const std::vector<bool>& aligned);

/// A barrier among a block's threads. A `global` one also orders their accesses to global memory.
Stmt barrier(bool global);
bool is_barrier(const Stmt& stmt);

/// Replaces the loops over blocks by the variables of a new launch.
Launch assign_blocks(Function function);

/// Gathers all stores into sections. A section is a `ThreadX` loop of constant extent over
/// `Launch::thread`, and what lies around the sections is the same for all threads.
void assign_threads(Launch& launch);

/// Keeps each array that no two threads share in registers. Others go to shared memory while they
/// fit in `shared_limit` bytes. Gives the rest, which the launch needs in global memory.
std::vector<Tensor> place_memory(Launch& launch, std::int64_t shared_limit);

/// Separates accesses that different threads may make to one element, and dissolves the sections.
void place_barriers(Launch& launch);

/// Joins neighbouring accesses to the `aligned` tensors, by id, within each run of stores. A joint
/// access is a vectorized loop that copies from or to a private array.
Stmt vectorize_accesses(const Stmt& stmt, const std::set<std::uint64_t>& aligned);

// For the passes.

bool has_loop(const Stmt& stmt, bool (*is_wanted)(LoopKind));

/// The facts within child number `child` of `stmt`.
Facts facts_inside(const Stmt& stmt, std::size_t child, Facts facts);

/// Sends each access of `from` to `to`, at the indices that `place` gives.
Stmt redirect(const Stmt& stmt, const Tensor& from, const Tensor& to,
              const std::function<Indices(Indices)>& place);

}  // namespace tw::gpu
