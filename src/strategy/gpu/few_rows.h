// A product of a few rows waits for its weights, so it reads each once and decodes it in registers.
// Neighbouring threads take neighbouring vectors of columns, and teams of them divide the depth.
#pragma once

#include "strategy/gpu/known_weights.h"

namespace tw::gpu {

/// The kernel of a matrix product with known weights, if it certainly has few rows.
std::optional<ScheduledKernel> matrix_vector(Draft& draft);

/// The same as variants of a tiled product, for the runs in which its open rows are few.
class FewRows {
 public:
  FewRows() = default;

  /// `domain` is that of the output: [batches, rows, columns], padded to whole tiles.
  FewRows(Draft& draft, const Product& p, const KnownWeights& weights, const Shape& domain);

  /// The sum at `i` in whichever variant runs, and what else must hold for it to be computed.
  Expr sum(const Indices& i, Expr otherwise) const;
  Expr is_needed(const Indices& i) const;

  /// Takes a schedule that has had no steps.
  void specialize(Schedule& s, const Tensor& output) const;

  struct Variant {
    Expr condition;
    std::int64_t rows;  ///< That share each load of weights.
    Tensor sums;
    std::function<void(Schedule& s, const Tensor& output)> schedule;
  };

 private:
  Expr rows_;
  std::vector<Variant> variants_;
};

}  // namespace tw::gpu
