#pragma once

#include <string_view>

#include "driver/compile.h"
#include "tilewright/model.h"

namespace tw {

/// `threads` is 0 for the default. A model for another machine can be saved, but refuses to run.
Model make_model(Compiled compiled, int threads);

/// The model that had these `bytes()`. Unlike `load`, it takes one for another machine.
Model restore_model(std::span<const std::byte> library, int threads);

/// Reads "speed", "size" or "none". Throws `InvalidInput` for any other text.
Optimize parse_optimize(std::string_view name);

}  // namespace tw
