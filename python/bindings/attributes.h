// The attributes of nodes between Python and C++.
#pragma once

#include "bindings.h"
#include "tilewright/attrs.h"

namespace tw::python {

Attrs to_attrs(nb::handle mapping);
nb::dict to_dict(const Attrs& attrs);

}  // namespace tw::python
