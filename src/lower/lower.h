// From a schedule to a function that a code generator can take. Each pass has a file of its name.
#pragma once

#include "ir/interval.h"
#include "ir/stmt.h"
#include "schedule/state.h"

namespace tw {

/// The most iterations that one vector operation stands for.
constexpr std::int64_t max_lanes = 64;

/// The loops that a schedule describes. The function takes the inputs, then the outputs, and the
/// `symbols_of` the schedule. The interpreter can run it.
Function build_loops(const ScheduleState& state);

/// Vectorizes each independent loop whose body is only stores.
Stmt vectorize_independent(const Stmt& stmt);

/// Gives every tensor one axis.
Function flatten(Function function);

/// Writes out unrolled loops, and gives vectorized ones a constant extent. A loop with no small
/// bound on its extent becomes serial.
Stmt unroll(const Stmt& stmt);

/// Gives a vectorized loop that clamps or pads its indices a copy for where it need not. That one
/// loads whole vectors, and only the borders of an image gather or mask.
Stmt partition(const Stmt& stmt);

/// Computes 16-bit floats in 32 bits, so that they are only ever moved, chosen or bitcast. Casts
/// between `Float16` and `Float32` may be kept, since most machines have instructions for them, and
/// so may those from `Float32` to `BFloat16`.
Stmt expand_halves(const Stmt& stmt, bool keeps_casts = false, bool rounds_to_bfloat16 = false);

/// A `Float32` as a 16-bit float, without such a cast.
Expr narrow_by_bits(DType type, const Expr& single);

/// The `Float32` of a 16-bit float, without such a cast.
Expr widen_by_bits(const Expr& half);

/// Replaces the common functions of `Float32`, and small powers, by arithmetic. Other powers need
/// `Float64` for that, which is slow or missing on GPUs.
Stmt expand_math(const Stmt& stmt, bool has_fast_doubles = false);

/// Bytes around each thread's scratch memory that belong to no other, so that a vector which
/// reaches past an array there needs no mask.
constexpr std::int64_t scratch_margin = 8 * max_lanes;

struct Kernel {
  Function function;   ///< Its last tensor is scratch memory.
  Expr scratch_bytes;  ///< A formula of the function's scalars and `thread_count()`.
};

/// Moves each allocation that is too large for the stack into scratch memory.
Kernel place_scratch(Function function);

Expr thread_count();
Expr thread_index();  ///< Only within a parallel loop.

/// All of the above, in order.
Kernel lower(const ScheduleState& state, std::string name);

/// The most elements that a flat tensor has in any iteration of `loops`, as a formula of `scalars`.
/// Throws `Unsupported` if there is none.
Expr largest_size(const Tensor& tensor, const ExprMap<Interval>& loops,
                  std::span<const Expr> scalars);

}  // namespace tw
