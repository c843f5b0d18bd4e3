// The attributes of nodes between Python and C++.
#pragma once

#include "bindings.h"
#include "tilewright/attrs.h"
#include "tilewright/tensor.h"

namespace tw::python {

Attrs to_attrs(nb::handle mapping);
nb::dict to_dict(const Attrs& attrs);

/// Calls a user's definition: tensors by position, with `None` for an undefined one, and attributes
/// by keyword.
nb::object call_with(nb::handle function, const std::vector<Tensor>& inputs, const Attrs& attrs);

}  // namespace tw::python
