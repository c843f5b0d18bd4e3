#pragma once

#include <nanobind/nanobind.h>

#include "gil.h"

namespace tw::python {

namespace nb = nanobind;

// One function, and one file, for each subject.
void bind_errors(nb::module_& module);
void bind_options(nb::module_& module);
void bind_model(nb::module_& module);
void bind_language(nb::module_& module);
void bind_expressions(nb::module_& module);
void bind_te(nb::module_& module);
void bind_schedule(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_composer(nb::module_& module);
void bind_tuning(nb::module_& module);

}  // namespace tw::python
