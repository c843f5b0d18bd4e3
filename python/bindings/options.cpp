#include "tilewright/options.h"

#include "arrays.h"
#include "bindings.h"
#include "driver/model.h"
#include "gil.h"
#include "graph/encoding.h"
#include "options.h"
#include "passes/layouts.h"
#include "support/check.h"
#include "support/split.h"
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

LayoutRequests to_layouts(nb::handle layouts) {
  LayoutRequests requests;
  for_each_item(layouts, "`layouts`", [&](const std::string& name, nb::handle list) {
    const std::string what = "the layouts of " + quote(name);
    if (!nb::isinstance<nb::sequence>(list) || nb::isinstance<nb::str>(list))
      reject_type(list, what, R"(a list, such as ["NHWC", "default"])");
    std::vector<std::string>& texts = requests[name];
    for (const nb::handle text : list) texts.push_back(to_text(text, "each of " + what));
  });
  check_layout_requests(requests);
  return requests;
}

/// A list as it is, nothing for `None`, and anything else as a list of one.
nb::list as_list(nb::handle given) {
  if (nb::isinstance<nb::sequence>(given) && !nb::isinstance<nb::str>(given))
    return nb::list(given);
  nb::list items;
  if (!given.is_none()) items.append(given);
  return items;
}

std::vector<std::string> to_libraries(nb::handle given, const std::string& what) {
  if (nb::isinstance<nb::str>(given)) return split(to_text(given, what), ',');
  std::vector<std::string> names;
  for (const nb::handle item : as_list(given))
    names.push_back(nb::hasattr(item, "__fspath__") ? to_path(item)
                                                    : to_text(item, "each of " + what));
  return names;
}

CompileOptions make_options(nb::handle target, nb::handle precision, nb::handle shapes,
                            nb::handle dims, nb::handle constants, nb::handle state,
                            nb::handle signature, nb::handle layouts, nb::handle libs,
                            nb::handle offload, nb::handle offload_exclude, nb::handle records,
                            nb::handle optimize, nb::handle weights, nb::handle threads,
                            nb::handle cache) {
  CompileOptions options;
  if (!cache.is_none() && !nb::isinstance<nb::bool_>(cache))
    reject_type(cache, "`cache`", "a bool");
  if (!cache.is_none()) options.cache = nb::cast<bool>(cache);
  use_records(options, records);
  if (!target.is_none()) options.target = to_targets(target);
  if (!optimize.is_none()) options.optimize = parse_optimize(to_text(optimize, "`optimize`"));
  if (!weights.is_none()) options.weights = requested_encoding(to_text(weights, "`weights`")).name;
  if (!signature.is_none()) options.signature = to_text(signature, "`signature`");
  options.layouts = to_layouts(layouts);
  options.libs = to_libraries(libs, "`libs`");
  options.offload = to_libraries(offload, "`offload`");
  for (const nb::handle name : as_list(offload_exclude))
    options.offload_exclude.push_back(to_text(name, "each of `offload_exclude`"));
  options.threads = to_threads(threads);
  if (!precision.is_none()) options.precision = to_text(precision, "`precision`");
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
  for_each_item(state, "`state`", [&](const std::string& name, nb::handle output) {
    options.state[name] = to_text(output, "the output for the state " + quote(name));
  });
  return options;
}

}  // namespace

std::string to_targets(nb::handle target) {
  if (!nb::isinstance<nb::list>(target) && !nb::isinstance<nb::tuple>(target))
    return to_text(target, "`target`");
  std::vector<std::string> targets;
  for (const nb::handle item : target) {
    if (targets.emplace_back(to_text(item, "each of `target`")).empty())
      throw InvalidInput("one of `target` is empty");
  }
  return join(targets, "; ");
}

void use_records(CompileOptions& options, nb::handle records) {
  if (records.is_none()) return;
  options.records = to_path(records);
  if (options.records.empty()) throw InvalidInput("`records` is an empty path");
  // A notebook shows only what goes through Python's own stream.
  options.log = [](const std::string& text) {
    const HoldGil gil;
    gil.require();
    const nb::object stream = nb::module_::import_("sys").attr("stderr");
    if (stream.is_none()) return;
    stream.attr("write")(
        nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace")));
    stream.attr("flush")();
  };
}

void bind_options(nb::module_& module) {
  nb::class_<CompileOptions>(module, "Options", "The checked keyword arguments of `compile`.")
      .def(nb::new_(&make_options), nb::kw_only(), nb::arg("target") = nb::none(),
           nb::arg("precision") = nb::none(), nb::arg("shapes") = nb::none(),
           nb::arg("dims") = nb::none(), nb::arg("constants") = nb::none(),
           nb::arg("state") = nb::none(), nb::arg("signature") = nb::none(),
           nb::arg("layouts") = nb::none(), nb::arg("libs") = nb::none(),
           nb::arg("offload") = nb::none(), nb::arg("offload_exclude") = nb::none(),
           nb::arg("records") = nb::none(), nb::arg("optimize") = nb::none(),
           nb::arg("weights") = nb::none(), nb::arg("threads") = nb::none(),
           nb::arg("cache") = nb::none());
}

}  // namespace tw::python
