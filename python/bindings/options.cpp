#include "tilewright/options.h"

#include "arrays.h"
#include "bindings.h"
#include "driver/model.h"
#include "support/check.h"
#include "support/text.h"
#include "values.h"

namespace tw::python {
namespace {

std::vector<std::int64_t> to_shape(nb::handle sizes, const std::string& name) {
  const std::string what = "the shape of " + quote(name);
  if (!nb::isinstance<nb::sequence>(sizes) || nb::isinstance<nb::str>(sizes)) {
    reject_type(sizes, what, "a sequence of integers");
  }
  std::vector<std::int64_t> shape;
  for (const nb::handle size : sizes) shape.push_back(to_integer(size, "a size in " + what));
  return shape;
}

CompileOptions make_options(nb::handle target, nb::handle shapes, nb::handle dims,
                            nb::handle constants, nb::handle optimize, nb::handle threads) {
  CompileOptions options;
  if (!target.is_none()) options.target = to_text(target, "`target`");
  if (!optimize.is_none()) options.optimize = parse_optimize(to_text(optimize, "`optimize`"));
  options.threads = to_threads(threads);
  for_each_item(shapes, "`shapes`", [&](const std::string& name, nb::handle sizes) {
    options.shapes[name] = to_shape(sizes, name);
  });
  for_each_item(dims, "`dims`", [&](const std::string& name, nb::handle size) {
    options.dims[name] = to_integer(size, "the size " + quote(name));
  });
  for_each_item(constants, "`constants`", [&](const std::string& name, nb::handle value) {
    options.constants[name] = with_context([&] { return "constant " + quote(name); },
                                           [&] { return clone(to_dense(to_view(value))); });
  });
  return options;
}

}  // namespace

void bind_options(nb::module_& module) {
  nb::class_<CompileOptions>(module, "Options", "The checked keyword arguments of `compile`.")
      .def(nb::new_(&make_options), nb::kw_only(), nb::arg("target") = nb::none(),
           nb::arg("shapes") = nb::none(), nb::arg("dims") = nb::none(),
           nb::arg("constants") = nb::none(), nb::arg("optimize") = nb::none(),
           nb::arg("threads") = nb::none());
}

}  // namespace tw::python
