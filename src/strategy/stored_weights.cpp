#include "strategy/stored_weights.h"

#include "te/definition.h"

namespace tw {
namespace {

const Node* gather_of(const Draft& draft) {
  const ValueId weights = draft.anchor().inputs[1];
  if (!draft.computes(weights)) return nullptr;
  const Node* node = draft.graph().producer(weights);
  return chooses_matrices(draft.graph(), *node) && draft.is_foldable(node->inputs[0]) ? node
                                                                                      : nullptr;
}

}  // namespace

ValueId stored_weights(const Draft& draft) {
  const Node* gather = gather_of(draft);
  return gather != nullptr ? gather->inputs[0] : draft.anchor().inputs[1];
}

Product as_stored(const Draft& draft, Product p) {
  if (gather_of(draft) == nullptr) return p;
  p.batches = draft.graph()[stored_weights(draft)].shape[0];
  p.weight_at = [](const Expr& matrix, const Indices& k, const Expr& column) {
    return Indices{matrix, k[0], column};
  };
  return p;
}

Expr stored_batch(Draft& draft, const Product& p, const Expr& batch) {
  const Node* gather = gather_of(draft);
  if (gather == nullptr) return batch;
  const Tensor numbers =
      te::compute(draft.graph()[gather->inputs[0]].shape, [](const Indices& i) { return i[0]; });
  const Tensor chosen = define(*gather, {numbers, draft.tensor(gather->inputs[1])})[0];
  return te::inline_reads(chosen(p.weight_at(batch, {0}, 0)), [](const Tensor&) { return true; });
}

}  // namespace tw
