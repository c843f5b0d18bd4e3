#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/array.h"

namespace tw {

enum class Optimize : std::uint8_t {
  Speed,
  Size,  ///< As `Speed`, but without implementations that enlarge the weights.
  None,  ///< The plain build, with no graph rewrites.
};

struct Op;
using OpRef = std::shared_ptr<const Op>;

/// Operators from `define_op`, by a node's type: "domain.Type", or "Type" for any domain. They take
/// the node's inputs and attributes as they are, and come before the built-in ones.
using CustomOperators = std::map<std::string, OpRef, std::less<>>;

/// What to fix in a model as it is read.
struct ImportOptions {
  std::map<std::string, std::vector<std::int64_t>> shapes;  ///< By input name.
  std::map<std::string, std::int64_t> dims;                 ///< By symbol name.
  std::map<std::string, Array> constants;  ///< Fixes an input, or replaces an initializer.
  CustomOperators operators;
  std::string signature;  ///< Which of a TFLite file's signatures to compile.

  /// Makes each input here and its output one tensor of state, such as {"h_in", "h_out"}. A `*`
  /// matches any text, and stands for the same text in the output's name.
  std::map<std::string, std::string> state;
};

/// The layouts that operators are to use, such as {"conv2d", {"NHWC", "default"}}.
using LayoutRequests = std::map<std::string, std::vector<std::string>>;

struct Implementation;

struct CompileOptions : ImportOptions {
  std::string target = "host";
  Optimize optimize = Optimize::Speed;
  int threads = 0;  ///< How many run the model; 0 is the default. The code does not depend on it.
  LayoutRequests layouts;

  /// "float16", "int8" or "int4": stores the float weights of products narrower, with scales by
  /// channel or block. By default weights stay as the file has them.
  std::string weights;

  /// "tf32", "float16" or "bfloat16": lets the products of a float32 model round their operands to
  /// this type, where the target gains by it. Sums, inputs and outputs stay float32. By default
  /// nothing is rounded.
  std::string precision;

  // Each library is "dnnl", "cblas", or the name or path of a plug-in. The earliest listed wins.
  std::vector<std::string> libs;             ///< Implement single products and convolutions.
  std::vector<std::string> offload;          ///< Take whole regions.
  std::vector<std::string> offload_exclude;  ///< Source nodes that no library may take.

  /// Whether to keep the library under $XDG_CACHE_HOME/tilewright/compiled, and take it from there
  /// the next time. By default only language models are kept.
  std::optional<bool> cache;

  std::string records;  ///< A file that `tune` wrote.
  std::vector<std::shared_ptr<const Implementation>> implementations;  ///< See implementation.h.

  /// Is given warnings, summaries and progress, with their line ends. Default: standard error.
  std::function<void(const std::string&)> log;
};

}  // namespace tw
