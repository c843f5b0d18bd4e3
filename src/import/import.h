#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "graph/graph.h"
#include "tilewright/options.h"

namespace tw {

/// Reads a model, telling its format by its content, or the folder of a language model. The graph
/// keeps the file mapped. Every error names the file.
Graph import_file(const std::string& path, const ImportOptions& options = {});

/// Reads a model held in memory, which need not outlive the call. It can have no external data.
Graph import_bytes(std::span<const std::byte> model, const ImportOptions& options = {});

}  // namespace tw
