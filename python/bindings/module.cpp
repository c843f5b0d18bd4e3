#include "bindings.h"
#include "direct_call.h"
#include "runner/peak.h"
#include "support/version.h"

NB_MODULE(_core, module) {
  namespace nb = nanobind;
  module.attr("__version__") = tw::version;
  tw::python::prepare_for_exit();
  tw::python::bind_errors(module);
  tw::python::bind_options(module);
  tw::python::bind_model(module);
  tw::python::bind_direct_call(module);
  tw::python::bind_language(module);
  nb::module_ te = module.def_submodule("te");
  tw::python::bind_expressions(te);
  tw::python::bind_te(te);
  tw::python::bind_schedule(module);
  tw::python::bind_graph(module);
  tw::python::bind_composer(module);
  tw::python::bind_tuning(module);
  // An operator holds its Python function, whose globals may hold the operator until the end.
  nb::set_leak_warnings(false);

  module.def("measure_peak", [](int threads) {
    const tw::runner::Peak peak =
        tw::python::without_gil([&] { return tw::runner::measure_peak(threads); });
    return nb::make_tuple(peak.gflops, peak.gigabytes_per_second);
  });
}
