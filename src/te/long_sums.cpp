#include "te/long_sums.h"

#include "ir/simplify.h"

namespace tw::te {

// In `Float32`, the sum of n equal terms is off by up to about n * 2e-8. So the deepest layer of
// a usual network, 3x3 over 512 channels, stays within 1e-4, and a block within 1e-5.
Expr is_long_sum(DType type, const Expr& terms) {
  if (type != DType::Float32 && !is_half(type)) return false;
  return simplify(terms > (is_half(type) ? 16 : 4608));
}

Expr is_long_sum(const Reduction& reduction) {
  const Expr& combine = reduction.combine;
  if (combine->kind != Kind::Add || !is_among(reduction.left, combine->args) ||
      !is_among(reduction.right, combine->args)) {
    return false;
  }
  Shape extents;
  for (const Expr& axis : reduction.axes) extents.push_back(axis->extent);
  return is_long_sum(combine.dtype(), product(extents));
}

std::int64_t block_terms(DType type) { return is_half(type) ? 8 : 512; }

Expr left_after_carry(const Expr& total, const Expr& before, const Expr& after) {
  return select(abs(after) < highest(after.dtype()), total - (after - before), 0);
}

}  // namespace tw::te
