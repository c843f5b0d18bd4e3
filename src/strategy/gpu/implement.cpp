#include <algorithm>

#include "ops/attention.h"
#include "ops/fourier.h"
#include "ops/roi_align.h"
#include "strategy/gpu/few_rows.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/ranking.h"
#include "strategy/implement.h"

namespace tw::gpu {

const std::vector<Op>& own_ops() {
  static const std::vector<Op> ops = [] {
    std::vector<Op> all{parallel_cumulative(), roi_align_op(1), fourier_op(Butterflies::AtOnce)};
    for (const auto family : {sorting_ops_with, detection_ops_with}) {
      std::ranges::move(family(parallel_ranker()), std::back_inserter(all));
    }
    return all;
  }();
  return ops;
}

std::optional<ScheduledKernel> implement(Draft& draft) {
  if (draft.anchor_count() == 0) return {};
  const Node& node = draft.anchor();
  if (const auto own = std::ranges::find(own_ops(), node.op->name, &Op::name);
      own != own_ops().end()) {
    OpCall call{draft.operands(), node.attrs};
    draft.provide(own->define(call));
    return {};
  }
  if (draft.optimize() == Optimize::None) return {};
  if (node.is(attention_op) && draft.graph()[node.outputs[0]].dtype != DType::Float64)
    return attention(draft);
  if (std::optional<ScheduledKernel> kernel = matrix_vector(draft)) return kernel;
  if (!is_contraction(node)) return {};
  return node.op->name.ends_with("matmul") ? matmul(draft) : convolution(draft);
}

}  // namespace tw::gpu
