#pragma once

#include "import/transformer.h"

namespace tw::onnx {

/// The scores as they are scaled, capped, masked and made weights, which an output may show. The
/// options have no window, and an offset if they are causal.
Terms score_stages(const Term& query, const Term& key, const AttentionOptions& options);

}  // namespace tw::onnx
