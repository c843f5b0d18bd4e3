#include "ir/simplify.h"
#include "ops/family.h"
#include "strategy/accesses.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/product.h"

namespace tw::gpu {

std::optional<ScheduledKernel> matmul(Draft& draft) {
  const Node& node = draft.anchor();
  const Shape& left = draft.graph()[node.inputs[0]].shape;
  const Shape& right = draft.graph()[node.inputs[1]].shape;
  const Shape& result = draft.graph()[node.outputs[0]].shape;
  const int rank = static_cast<int>(result.size());

  // Axes along which the weights repeat count as further rows.
  int batch_rank = static_cast<int>(right.size()) - 2;
  while (batch_rank > 0 && is_constant(right[batch_rank - 1], 1)) --batch_rank;
  const Shape batches = part(result, 0, batch_rank);
  const Shape rows = part(result, batch_rank, rank - 1);
  const Locator result_at = [&](const Expr& batch, const Expr& row, const Expr& column) {
    return joined(joined(unflatten_index(batch, batches), unflatten_index(row, rows)), {column});
  };
  const Locator left_at = [&](const Expr& batch, const Expr& row, const Expr& k) {
    return broadcast(result_at(batch, row, k), left);
  };
  const Locator weight_at = [&](const Expr& batch, const Expr& k, const Expr& column) {
    return broadcast(replaced(result_at(batch, 0, column), rank - 2, k), right);
  };
  Operand data = operand_of(draft, node.inputs[0], left_at);
  data.element = [&](const Expr& batch, const Expr& row, const Expr& k) {
    const Indices at = left_at(batch, row, k);
    return read_data(draft, at, at[rank - 2]);
  };
  return tiled_product(
      draft, {"matmul",
              {simplify(product(batches)), simplify(product(rows)), result.back(), left.back()},
              data,
              weight_at,
              result_at});
}

}  // namespace tw::gpu
