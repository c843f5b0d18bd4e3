#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>

#include "graph/graph.h"
#include "tilewright/options.h"

namespace tw {

/// Operators of the user's, by a node's type: "domain.Type", or "Type" for any domain. They take
/// the node's inputs and attributes as they are, and come before the built-in ones.
using CustomOperators = std::map<std::string, OpRef, std::less<>>;

/// Reads a model, telling its format by its content. The graph keeps the file mapped. Every error
/// names the file.
Graph import_file(const std::string& path, const ImportOptions& options = {},
                  const CustomOperators& custom = {});

/// Reads a model held in memory, which need not outlive the call. It can have no external data.
Graph import_bytes(std::span<const std::byte> model, const ImportOptions& options = {},
                   const CustomOperators& custom = {});

}  // namespace tw
