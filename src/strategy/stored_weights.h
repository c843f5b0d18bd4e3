// Where a product's weights are stored. Usually that is its operand. But where the kernel gathers a
// matrix for each batch from a known stack, as in a mixture of experts, the whole stack is packed,
// and each batch reads its own matrix from that. Such a product has one row.
#pragma once

#include "strategy/draft.h"
#include "strategy/product.h"

namespace tw {

ValueId stored_weights(const Draft& draft);

/// The product as packing sees it, with a batch for each stored matrix.
Product as_stored(const Draft& draft, Product p);

/// Which of those a batch of `p` reads.
Expr stored_batch(Draft& draft, const Product& p, const Expr& batch);

}  // namespace tw
