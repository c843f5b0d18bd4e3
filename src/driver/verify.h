// Finds the first tensor of a model that comes out wrong.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "tilewright/model.h"

namespace tw {

struct Difference {
  std::string tensor;
  std::vector<std::string> nodes;  ///< The source nodes that make it.
  std::string description;
};

struct Verdict {
  std::size_t compared = 0;  ///< How many tensors.
  std::optional<Difference> first;
};

/// Says how `actual` differs, unless it has the type and shape of `expected` and each element is
/// within `tolerance` of the largest finite one. Integers, NaNs and infinities must match exactly.
/// Without a tolerance, it is 1e-3 or eight units in the last place, whichever is more.
std::optional<std::string> describe_difference(const Array& actual, const Array& expected,
                                               std::optional<double> tolerance = {});

/// Compiles and runs a graph: the build that is being checked, or the plain one.
using Build = std::function<std::vector<Array>(Graph)>;

/// Compares every named tensor of two builds, and the outputs of `checked` as a user gets them.
Verdict compare_builds(const Graph& graph, const Build& checked, const Build& plain,
                       std::optional<double> tolerance = {});

/// Compares the outputs and other tensors that `expected` names. Throws `InvalidInput` at a name
/// that the graph lacks.
Verdict compare_with_expected(const Graph& graph, const Build& checked, const Feeds& expected,
                              std::optional<double> tolerance = {});

}  // namespace tw
