#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "graph/graph.h"
#include "tilewright/options.h"

namespace tw {

struct LanguageSpec;

/// Reads a model, telling its format by its content, or the folder of a language model. The graph
/// keeps the file mapped. Every error names the file. For a language model, this also fills in
/// `spec`, if that is given.
Graph import_file(const std::string& path, const ImportOptions& options = {},
                  LanguageSpec* spec = nullptr);

/// Reads a model held in memory, which need not outlive the call. It can have no external data.
Graph import_bytes(std::span<const std::byte> model, const ImportOptions& options = {},
                   LanguageSpec* spec = nullptr);

/// Whether a file or a folder would be read as a language model. Throws if it cannot be read.
bool is_language_model(const std::string& path);

}  // namespace tw
