#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tilewright/signature.h"

namespace tw {

/// What a compiled library says about itself. It is read without running any of the library's code.
struct Metadata {
  std::string target;                 ///< The full target string.
  std::vector<std::string> features;  ///< The CPU features that the code needs, in LLVM's names.
  std::vector<std::string> symbols;   ///< Every name in the shapes of `inputs`, once.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;  ///< A size may be a formula here, which is only for display.
  std::vector<KernelInfo> kernels;
};

/// JSON that carries `abi::format_version`.
std::string serialize(const Metadata& metadata);

/// Throws `InvalidModel` if the text is malformed, and `Unsupported` if its version is too new.
Metadata parse_metadata(std::string_view text);

}  // namespace tw
