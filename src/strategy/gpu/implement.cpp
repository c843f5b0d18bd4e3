#include <algorithm>

#include "strategy/gpu/implementations.h"
#include "strategy/gpu/ranking.h"
#include "strategy/implement.h"

namespace tw::gpu {

const std::vector<Op>& own_ops() {
  static const std::vector<Op> ops = [] {
    std::vector<Op> all{parallel_cumulative()};
    for (const auto family : {sorting_ops_with, detection_ops_with}) {
      std::ranges::move(family(parallel_ranker()), std::back_inserter(all));
    }
    return all;
  }();
  return ops;
}

std::optional<ScheduledKernel> implement(Draft& draft) {
  if (draft.anchor_count() == 0) return {};
  if (draft.kind() == Group::Kind::Attention) return attention(draft);
  const Node& node = draft.anchor();
  if (const auto own = std::ranges::find(own_ops(), node.op->name, &Op::name);
      own != own_ops().end()) {
    OpCall call{{}, node.attrs};
    for (const ValueId operand : node.inputs) call.inputs.push_back(draft.tensor(operand));
    draft.provide(own->define(call));
    return {};
  }
  if (draft.optimize() == Optimize::None || !is_contraction(node)) return {};
  return node.op->name.ends_with("matmul") ? matmul(draft) : convolution(draft);
}

}  // namespace tw::gpu
