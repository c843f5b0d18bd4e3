#include "strategy/matmul.h"

#include <functional>

#include "strategy/cpu/factors.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/product.h"
#include "te/definition.h"

namespace tw::cpu {

ScheduledKernel matmul(Draft& draft) {
  const ValueId a = draft.anchor().inputs[0];
  const Matmul m(draft.graph(), draft.anchor());
  Product p{.batches = m.batches,
            .rows = m.rows,
            .columns = m.columns,
            .depth = {m.depth},
            .row_elements = m.depth,
            .result_at = std::bind_front(&Matmul::result_at, &m)};
  p.implementation = is_constant(p.rows, 1) ? "matrix-vector" : "matmul";
  p.zero_point_at = [&](const Expr& row) { return m.result_at(0, row, 0).end()[-2]; };
  p.left = [&](const Expr& batch, const Expr& row, const Indices& k) {
    return draft.read(a, m.left_at(batch, row, k[0]));
  };
  p.weight_at = [&](const Expr& batch, const Indices& k, const Expr& column) {
    return m.weight_at(batch, k[0], column);
  };
  const Expr sample = draft.read(a, te::axes_of(draft.graph()[a].shape));
  p.stages_left = !is_plain_load(sample) || is_half(sample.dtype()) ||
                  Factors(draft, draft.anchor()).is_quantized();
  return tiled_product(draft, p);
}

}  // namespace tw::cpu
