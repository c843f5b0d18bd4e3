// The values at which tuning measures the open sizes of the inputs.
#pragma once

#include <span>

#include "graph/graph.h"
#include "runtime/samples.h"
#include "tilewright/tune.h"

namespace tw::tuning {

// Both throw `InvalidInput` if the options name a size or an input that there is not.

/// Those that the options give, and the likeliest others that pass the graph's checks.
runtime::NamedNumbers choose_sizes(const Graph& graph, const TuneOptions& options);

/// For a user's kernel, which has no batch: those that the options give, and else 128.
runtime::NamedNumbers choose_sizes(std::span<const Tensor> inputs, const TuneOptions& options);

}  // namespace tw::tuning
