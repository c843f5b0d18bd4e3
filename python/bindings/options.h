#pragma once

#include "bindings.h"
#include "tilewright/options.h"

namespace tw::python {

/// A target, or a list of them, as `CompileOptions::target` takes it.
std::string to_targets(nb::handle target);

/// Sets the path of the records, unless it is `None`, and sends their messages to `sys.stderr`.
void use_records(CompileOptions& options, nb::handle records);

}  // namespace tw::python
