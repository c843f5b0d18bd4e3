#include "strategy/matmul.h"

#include <functional>

#include "strategy/gpu/implementations.h"
#include "strategy/gpu/product.h"

namespace tw::gpu {

std::optional<ScheduledKernel> matmul(Draft& draft) {
  const Node& node = draft.anchor();
  const Matmul m(draft.graph(), node);
  Operand data = operand_of(draft, node.inputs[0], std::bind_front(&Matmul::left_at, &m));
  data.element = [&](const Expr& batch, const Expr& row, const Expr& k) {
    const Indices at = m.left_at(batch, row, k);
    return read_data(draft, at, at.end()[-2]);
  };
  return tiled_product(draft, {"matmul",
                               {m.batches, m.rows, m.columns, m.depth},
                               data,
                               std::bind_front(&Matmul::weight_at, &m),
                               std::bind_front(&Matmul::result_at, &m)});
}

}  // namespace tw::gpu
