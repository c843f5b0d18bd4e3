// Compiling each model once. Call these within a `Reading`.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "driver/compile.h"
#include "target/target.h"

namespace tw {

/// The two halves of a compile. The first reads every file that the model consists of.
struct CompileSteps {
  std::function<void(const CompileOptions&)> read;
  std::function<Compiled()> build;

  /// If set, does both without the cache, at any later time.
  std::function<Compiled()> repeat;
};

/// The library that was made of this file or folder before, if `options.cache` allows. Otherwise
/// this runs the steps and keeps the result. A library from the cache has a `source` only by way of
/// `repeat`.
Compiled compile_once(const std::string& path, const CompileOptions& options,
                      std::span<const Target> targets, const CompileSteps& steps);

/// The same for a model in memory.
Compiled compile_once(std::span<const std::byte> model, const CompileOptions& options,
                      std::span<const Target> targets, const CompileSteps& steps);

/// The same for a graph, which `build` may use up.
Compiled compile_once(const Graph& graph, const CompileOptions& options,
                      std::span<const Target> targets, const std::function<Compiled()>& build);

}  // namespace tw
