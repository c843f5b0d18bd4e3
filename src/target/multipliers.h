// The instructions that products are made of. multipliers.cpp has a row for each.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "target/target.h"
#include "tilewright/dtype.h"

namespace tw {

/// An instruction that multiplies `m` rows of data by `n` columns of weights, over `k` steps of
/// their depth. The `k` elements of a row or of a column lie side by side in one word, the first
/// lowest. The sum of row r and column c is in lane `c * m + r`. Where `m` is 1, each lane may have
/// data of its own. `dot_meaning` in ir/words.h spells out what a row computes.
struct Multiplier {
  /// The instruction for one size of register.
  struct Form {
    int n;
    std::vector<std::string_view> features;  ///< It needs them all.
    std::string_view intrinsic;  ///< LLVM's. Where `k` is 1, LLVM finds the instruction by itself.
  };

  std::string_view name;
  DType data, weights, sum;
  int m = 1, k = 1;

  /// The multiply-adds that it does in the time in which a fused one of `Float32` does one.
  double rate = 1;

  bool accumulates = true;     ///< Whether its first operand is the total to add to.
  bool weights_first = false;  ///< Whether the weights are the operand before the data.

  /// If not empty, it only adds pairs of products, which saturate at the `data` of the multiplier
  /// named here. That one adds the pairs up, by multiplying them by ones.
  std::string_view finished_by;

  /// What the user must allow before `Float32` operands are rounded for it.
  Precision precision = Precision::Full;

  /// Whether the 32 lanes of a warp execute it together, as on a GPU's tensor cores. It then has
  /// one form, whose feature is the oldest architecture and whose intrinsic is the instruction of
  /// PTX. lower/gpu/tensor_cores.cpp says how its operands lie in the lanes.
  bool by_warp = false;

  std::vector<Form> forms;  ///< From the narrowest.

  bool saturates() const { return !finished_by.empty(); }

  /// The narrowest form on `target` with at least `columns`, or else the widest. Null if none.
  const Form* form_on(const Target& target, int columns = 1) const;

  /// The rate that the target's machine gives it, and 0 if the target lacks it.
  double rate_on(const Target& target) const;
};

std::span<const Multiplier> multipliers();

/// Throws `InvalidInput`, offering the nearest name, at an unknown one.
const Multiplier& multiplier_named(std::string_view name);

/// What a product asks of its multiplier.
struct Multiplication {
  /// `Float32`, or the integer type of the weights. Integer data are bytes less a zero point, so
  /// they need 16 bits, or else 8 and a correction of the sums.
  DType weights = DType::Float32;

  bool rounds = false;     ///< Whether floats may be rounded to the target's precision.
  bool saturates = false;  ///< Whether the caller keeps pairs of products from saturating.
  int max_rows = 1;        ///< The largest `m` that the caller can lay out.
  int max_steps = 8;       ///< The largest `k`.
};

/// The target's fastest multiplier for the job. Of equals, it is the first in the table.
const Multiplier& fastest_multiplier(const Target& target, const Multiplication& job = {});

/// The fastest that the target's warps have for data of this type, or null. It rounds `Float32`.
const Multiplier* warp_multiplier(const Target& target, DType data);

/// The type that a precision other than `Full` keeps operands in. tf32 lies in a `Float32`.
DType operand_type(Precision precision);

}  // namespace tw
