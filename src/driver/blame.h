// Which nodes of the source model a kernel answers for.
#pragma once

#include <string>
#include <vector>

#include "strategy/draft.h"

namespace tw {

/// Those that it stands for. The products and reductions, which take its time, come first.
std::vector<std::string> sources_of(const Graph& graph, const Group& group);

/// Those that check elements as they run, as a gather does its indices.
std::vector<std::string> checking_sources(const Graph& graph, const Group& group,
                                          const Schedule& schedule);

}  // namespace tw
