#pragma once

#include "passes/partition.h"
#include "target/target.h"

namespace tw {

/// The first half of the pipeline: rewrites the graph, and gives libraries their parts of it.
/// Without a `chooser`, only those that take whole regions get any.
Graph prepare_graph(Graph graph, const Target& target, CompileOptions options,
                    const Chooser* chooser, Refusals& refusals);

/// The last rewrites, which only generated code needs.
Graph restate_for_kernels(const Graph& graph, const Target& target, const CompileOptions& options,
                          const Chooser& chooser);

/// What kernels are chosen for. Weights that the user has had narrowed are never enlarged again.
Optimize kernel_goal(const CompileOptions& options);

}  // namespace tw
