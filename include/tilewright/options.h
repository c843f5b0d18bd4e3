#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tilewright/array.h"

namespace tw {

enum class Optimize : std::uint8_t {
  Speed,
  Size,  ///< As `Speed`, but without implementations that enlarge the weights.
  None,  ///< The plain build, with no graph rewrites.
};

/// What to fix in a model as it is read.
struct ImportOptions {
  std::map<std::string, std::vector<std::int64_t>> shapes;  ///< By input name.
  std::map<std::string, std::int64_t> dims;                 ///< By symbol name.
  std::map<std::string, Array> constants;  ///< Fixes an input, or replaces an initializer.
};

struct CompileOptions : ImportOptions {
  std::string target = "host";
  Optimize optimize = Optimize::Speed;
  int threads = 0;  ///< How many run the model; 0 is the default. The code does not depend on it.
};

}  // namespace tw
