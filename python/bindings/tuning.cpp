#include <algorithm>

#include "arrays.h"
#include "attributes.h"
#include "callback.h"
#include "driver/network.h"
#include "expressions.h"
#include "strategy/candidates.h"
#include "support/check.h"
#include "support/text.h"
#include "tilewright/tune.h"

namespace tw::python {
namespace {

using nb::arg;
using nb::handle;

struct ImplementationHandle {
  std::shared_ptr<const Implementation> implementation;
};

ImplementationHandle make_implementation(handle op, handle name, handle target, handle priority,
                                         handle define, handle condition) {
  const std::int64_t rank = to_integer(priority, "`priority`");
  if (!std::in_range<int>(rank)) throw InvalidInput("`priority` is out of range");
  Implementation made{to_text(op, "`op`"), to_text(name, "`name`"), to_text(target, "`target`"),
                      static_cast<int>(rank)};
  if (made.name.empty()) throw InvalidInput("`name` is empty");
  specificity(made.target, {});  // It refuses an unknown kind.
  made.define = [call = Callback(define)](const std::vector<Tensor>& inputs, const Attrs& attrs) {
    return call([&](handle function) {
      const nb::object result = call_with(function, inputs, attrs);
      if (nb::isinstance<Schedule>(result)) return nb::cast<Schedule>(result);
      return Schedule(inputs, to_tensors(result, "an implementation's result"));
    });
  };
  if (!condition.is_none()) {
    made.condition = [call = Callback(condition)](const std::vector<Tensor>& inputs,
                                                  const Attrs& attrs) {
      return call([&](handle function) {
        return static_cast<bool>(nb::bool_(call_with(function, inputs, attrs)));
      });
    };
  }
  return {std::make_shared<const Implementation>(std::move(made))};
}

TuneReport run_tuning(handle source, const CompileOptions& given, double seconds, handle trials,
                      const nb::list& only, double timeout, bool guided, bool rules, handle seed,
                      handle sizes, handle inputs, handle runner, handle cluster, handle python) {
  TuneOptions options{given, seconds, to_integer(trials, "`trials`")};
  for (const handle op : only) options.only.push_back(to_text(op, "each of `only`"));
  options.timeout = timeout;
  options.guided = guided;
  options.rules = rules;
  if (!seed.is_none()) options.seed = to_integer(seed, "`seed`");
  for_each_item(sizes, "`sizes`", [&](const std::string& name, handle size) {
    options.sizes[name] = to_integer(size, "the size " + quote(name));
  });
  for_each_item(inputs, "`inputs`", [&](const std::string& name, handle tensor) {
    options.inputs[name] = with_context([&] { return "input " + quote(name); },
                                        [&] { return to_dense(to_view(tensor, Access::Read)); });
  });
  options.runner = to_text(runner, "`runner`");
  options.cluster = to_text(cluster, "`cluster`");
  options.python = to_text(python, "`python`");
  options.interrupted = interrupted;
  // Another thread may go on adding to the graph, or taking steps.
  const auto run = [&](const auto copy) {
    return without_gil([&] {
      const TuneReport report = tune(copy, options);
      options.log(to_string(report));
      return report;
    });
  };
  return nb::isinstance<Schedule>(source) ? run(nb::cast<Schedule>(source))
                                          : run(copy_of(nb::cast<Network>(source)));
}

}  // namespace

void bind_tuning(nb::module_& module) {
  nb::class_<ImplementationHandle>(module, "Implementation")
      .def(nb::new_(&make_implementation), arg().none(), arg().none(), arg().none(), arg().none(),
           arg(), arg().none())
      .def("offer", [](const ImplementationHandle& self, CompileOptions& options) {
        options.implementations.push_back(self.implementation);
      });

  nb::class_<TunedKernel>(module, "TunedKernel", "One distinct kernel. Its times are for one use.")
      .def_prop_ro("name", [](const TunedKernel& self) { return to_python(self.name); })
      .def_prop_ro("implementation",
                   [](const TunedKernel& self) { return to_python(self.implementation); })
      .def_ro("uses", &TunedKernel::uses)
      .def_ro("trials", &TunedKernel::trials)
      .def_ro("before_ms", &TunedKernel::before_ms)
      .def_ro("after_ms", &TunedKernel::after_ms);

  nb::class_<TuneReport>(module, "TuneReport", "What one call of `tune` did. It prints as a table.")
      .def_prop_ro("kernels", [](const TuneReport& self) { return to_list(self.kernels); })
      .def_ro("trials", &TuneReport::trials)
      .def_ro("failures", &TuneReport::failures, "Trials that were wrong, crashed or hung.")
      .def_ro("seconds", &TuneReport::seconds)
      .def_ro("before_ms", &TuneReport::before_ms, "A whole run without the records, or 0.")
      .def_ro("after_ms", &TuneReport::after_ms, "A whole run with the records, or 0.")
      .def_prop_ro("gain", &TuneReport::gain, "Their ratio, and 1 if they were not measured.")
      .def_prop_ro(
          "sizes", [](const TuneReport& self) { return to_dict(self.sizes); },
          "The open sizes of the inputs, as measured.")
      .def("__str__", [](const TuneReport& self) { return to_python(to_string(self)); });

  module.def("tune", run_tuning, arg(), arg(), nb::kw_only(), arg("seconds"), arg("trials"),
             arg("only"), arg("timeout"), arg("guided"), arg("rules"), arg("seed").none(),
             arg("sizes").none(), arg("inputs").none(), arg("runner"), arg("cluster"),
             arg("python"));
}

}  // namespace tw::python
