#pragma once

#include <cstddef>
#include <vector>

namespace tw {

/// One vertex of a graph whose vertices are in an order in which they can run.
struct Mergeable {
  int colour = -1;                  ///< Negative if it stays alone.
  std::vector<std::size_t> inputs;  ///< The vertices whose results it reads.
  std::vector<std::size_t> after;   ///< Others that must run first.
};

/// Joins producers and consumers of one colour until any further join would close a cycle. Gives
/// the clusters in an order in which they can run, each with its vertices in order.
std::vector<std::vector<std::size_t>> merge_without_cycles(const std::vector<Mergeable>& vertices);

}  // namespace tw
