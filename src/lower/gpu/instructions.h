// What a GPU makes of marked loops. Its own instructions are calls of the functions that
// codegen/gpu/instructions.cpp defines, which take arrays by their addresses.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "lower/gpu/launch.h"
#include "lower/instructions.h"

namespace tw::gpu {

constexpr std::int64_t warp_lanes = 32;

/// Shared memory serves eight such chunks at once, if they lie in different banks.
constexpr std::int64_t chunk_bytes = 16;

/// Permutes the chunks of each row of an array: XOR by `row / period % count * stride`.
struct Swizzle {
  std::int64_t period = 1, count = 1, stride = 1;
};

class DeviceInstructions : public Instructions {
 public:
  explicit DeviceInstructions(const Target& target) : target_(target) {}

  // In tensor_cores.cpp.
  bool takes(const Multiplier& multiplier) const override;
  Stmt for_each(const MatrixNest& nest, const Stmt& stmt) const override;
  Stmt multiply(const MatrixNest& nest, const MatrixTerm& term) override;

  // In files of their names.
  Stmt pipeline(const Stmt& loops, const std::vector<Tensor>& copies, int buffers) const override;
  Stmt fold_threads(const Tensor& lanes, const Expr& total, const Combine& combine) const override;

  /// By id, for the arrays that warps have read so far.
  const std::map<std::uint64_t, Swizzle>& swizzles() const { return swizzles_; }

 private:
  const Target& target_;
  std::map<std::uint64_t, Swizzle> swizzles_;
};

/// The function for a warp's multiplier.
std::string function_name(const Multiplier& multiplier);

/// How many neighbouring threads must run the statement together, apart from what is inside it.
std::int64_t team_size(const Stmt& stmt);

/// Whether a statement of a pipeline is one that every thread runs, outside all sections.
bool steers_pipeline(const Stmt& stmt);

/// The arrays of a statement that starts a turn of a pipeline, and none for any other. It stands
/// for a barrier, after which the turn reads one buffer of each array and fills another.
std::vector<Tensor> rings_of(const Stmt& stmt);

bool has_asynchronous_copies(const Target& target);

/// A value that is a load where `guard` holds, and elsewhere another value.
struct PlainCopy {
  Expr guard, load;
};
std::optional<PlainCopy> as_plain_copy(Expr value);

/// Has the plain copies from global memory to the `rings`, by id, go past the registers.
void copy_asynchronously(Launch& launch, const std::set<std::uint64_t>& rings,
                         const std::set<std::uint64_t>& aligned);

}  // namespace tw::gpu
