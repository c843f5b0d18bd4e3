#pragma once

#include "tilewright/options.h"

namespace tw::python {

/// An operator, as Python holds it.
struct OpHandle {
  OpRef op;
};

}  // namespace tw::python
