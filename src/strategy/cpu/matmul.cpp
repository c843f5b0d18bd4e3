#include "ir/simplify.h"
#include "ops/family.h"
#include "strategy/accesses.h"
#include "strategy/cpu/factors.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/product.h"
#include "te/definition.h"

namespace tw::cpu {

ScheduledKernel matmul(Draft& draft) {
  const ValueId a = draft.anchor().inputs[0];
  const Shape& left = draft.graph()[a].shape;
  const Shape& right = draft.graph()[draft.anchor().inputs[1]].shape;
  const Shape& result = draft.graph()[draft.anchor().outputs[0]].shape;
  const int rank = static_cast<int>(result.size());

  // Axes along which the weights repeat count as further rows.
  int batch_rank = std::ssize(right) - 2;
  while (batch_rank > 0 && is_constant(right[batch_rank - 1], 1)) --batch_rank;
  const Shape batches(result.begin(), result.begin() + batch_rank);
  const Shape rows(result.begin() + batch_rank, result.end() - 1);
  const auto result_at = [&](const Expr& batch, const Expr& row, const Expr& column) {
    Indices at = unflatten_index(batch, batches);
    for (const Expr& index : unflatten_index(row, rows)) at.push_back(index);
    at.push_back(column);
    return at;
  };
  // The two are equal, and weights are packed before any symbol has a value.
  const Expr& depth = as_integer(right.end()[-2]) ? right.end()[-2] : left.back();
  Product p{.batches = simplify(product(batches)),
            .rows = simplify(product(rows)),
            .columns = result.back(),
            .depth = {depth},
            .row_elements = depth,
            .result_at = result_at};
  p.implementation = is_constant(p.rows, 1) ? "matrix-vector" : "matmul";
  p.zero_point_at = [&](const Expr& row) { return result_at(0, row, 0)[rank - 2]; };
  p.left = [&](const Expr& batch, const Expr& row, const Indices& k) {
    return draft.read(a, broadcast(result_at(batch, row, k[0]), left));
  };
  p.weight_at = [&](const Expr& batch, const Indices& k, const Expr& column) {
    if (right.size() == 2) return Indices{k[0], column};
    return broadcast(replaced(result_at(batch, 0, column), rank - 2, k[0]), right);
  };
  const Expr sample = draft.read(a, te::axes_of(left));
  p.stages_left = !is_plain_load(sample) || is_half(sample.dtype()) ||
                  Factors(draft, draft.anchor()).is_quantized();
  return tiled_product(draft, p);
}

}  // namespace tw::cpu
