#pragma once

#include <span>
#include <string>
#include <vector>

#include "driver/compile.h"
#include "driver/program.h"

namespace tw {

struct LanguageSpec;

struct Names {
  std::vector<std::string> inputs, outputs;
  std::vector<StateInfo> state;  ///< The program's further inputs, and its further outputs.
};

TensorInfo describe(const std::string& name, const TensorType& type);

/// Lowers and compiles each distinct kernel, several at a time, and links them with the entry
/// function and the weights. The program's set-up must have run. Each size of an input is a
/// constant or a symbol. The result's `source` knows "loops", "llvm", "asm" and "device".
Compiled build_library(const Program& program, const Names& names, const Target& target,
                       const LanguageSpec* language = nullptr);

/// The same with a program for each target, from the best. A weight that several have is stored
/// once.
Compiled build_library(std::span<const Program> programs, const Names& names,
                       std::span<const Target> targets, const LanguageSpec* language = nullptr);

}  // namespace tw
