#pragma once

#include "driver/compile.h"
#include "tilewright/model.h"

namespace tw {

/// A model that loads the library when it first runs. `threads` is 0 for the default.
Model make_model(Compiled compiled, int threads);

}  // namespace tw
