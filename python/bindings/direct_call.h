#pragma once

#include "bindings.h"

namespace tw::python {

void bind_direct_call(nb::module_& module);

}  // namespace tw::python
