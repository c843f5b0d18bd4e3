#pragma once

#include "bindings.h"

namespace tw::python {

/// `describe_file` and `describe_bytes`, for `InferenceSession`.
void bind_description(nb::module_& module);

}  // namespace tw::python
