// Passes over a network. Each gives a new one, with the same inputs, outputs and results.
#pragma once

#include <string>
#include <vector>

#include "tilewright/network.h"

namespace tw {

/// Gives operators the layouts that are asked for, and their neighbours follow. Throws
/// `InvalidInput`, listing what is accepted, at a bad request.
Network convert_layout(const Network& network, const LayoutRequests& layouts);

struct PartitionOptions {
  std::vector<std::string> libraries;  ///< As `CompileOptions::offload`.

  /// Such as "conv2d add? relu". They get what the libraries leave, and compile to generated code.
  std::vector<std::string> patterns;

  std::vector<std::string> exclude;  ///< Source nodes that stay outside all regions.
};

/// Merges what is accepted into the largest `region` nodes that form no cycle.
Network partition(const Network& network, const PartitionOptions& options);

}  // namespace tw
