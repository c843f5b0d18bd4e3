#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/metadata.h"
#include "support/source_files.h"
#include "tilewright/array.h"
#include "tilewright/options.h"

namespace tw {

class Descriptor;
class Graph;

namespace runtime {
class Library;
}

/// A library that has been compiled but not yet written anywhere.
struct Compiled {
  Metadata metadata;

  /// The bytes of the file, in pieces, so that the weights need not be copied to join them.
  std::vector<Array> pieces;

  /// The text of one `kind`, as `Model::source` gives it. It holds no weights alive.
  std::function<std::string(std::string_view kind)> source;

  /// The pieces may still view these, so check them after copying the pieces.
  SourceFiles source_files;

  /// If not null, a file in the cache that holds the pieces.
  std::shared_ptr<const Descriptor> file;
};

/// Loads that file, or else a copy of the pieces. Throws `Unsupported` if it is for another
/// machine.
std::shared_ptr<const runtime::Library> load_compiled(const Compiled& compiled);

/// Calls `compile`, and gives the result the files that it read besides the `earlier` ones. Throws
/// `InvalidInput` if one of them has changed.
Compiled compile_from(SourceFiles earlier, const std::function<Compiled()>& compile);

/// Runs the whole pipeline. The `ImportOptions` were applied when the graph was read.
Compiled compile_graph(Graph graph, const CompileOptions& options);

/// Reads and compiles a model file, or takes its library from the cache.
Compiled compile_file(const std::string& path, const CompileOptions& options);

/// Compiles a model held in memory, which need not outlive the call.
Compiled compile_bytes(std::span<const std::byte> model, const CompileOptions& options);

}  // namespace tw
