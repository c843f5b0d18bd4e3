#include "description.h"

#include "import/onnx/description.h"
#include "support/files.h"
#include "support/text.h"
#include "values.h"

namespace tw::python {
namespace {

/// As ONNX Runtime gives it: a size without a name is `None`.
nb::list to_shape(const std::vector<Dim>& dims) {
  nb::list shape;
  for (const Dim& dim : dims) {
    const auto* name = std::get_if<std::string>(&dim);
    shape.append(name == nullptr ? nb::cast(std::get<std::int64_t>(dim))
                 : name->empty() ? nb::none()
                                 : nb::object(to_python(*name)));
  }
  return shape;
}

/// The keywords of a `ModelMetadata`.
nb::dict to_metadata(const onnx::Description& description) {
  nb::dict properties;
  for (const auto& [key, value] : description.properties)
    properties[to_python(key)] = to_python(value);
  nb::dict metadata;
  metadata["producer_name"] = to_python(description.producer);
  metadata["graph_name"] = to_python(description.graph_name);
  metadata["domain"] = to_python(description.domain);
  metadata["description"] = to_python(description.text);
  metadata["graph_description"] = to_python(description.graph_text);
  metadata["version"] = description.version;
  metadata["custom_metadata_map"] = properties;
  return metadata;
}

nb::tuple describe(std::string_view bytes) {
  const onnx::Description description = onnx::read_description(bytes);
  nb::dict shapes;
  for (const auto& [name, dims] : description.shapes) shapes[to_python(name)] = to_shape(dims);
  nb::dict labels;
  for (const auto& [name, keys] : description.labels) {
    nb::list list = to_list(keys.numbers);
    for (const std::string_view text : keys.texts) list.append(to_python(text));
    labels[to_python(name)] = list;
  }
  return nb::make_tuple(to_metadata(description), shapes, labels);
}

}  // namespace

void bind_description(nb::module_& module) {
  module.def("describe_file",
             [](nb::handle path) { return describe(bytes_text(map_file(to_path(path)))); });
  module.def("describe_bytes",
             [](const nb::bytes& model) { return describe({model.c_str(), model.size()}); });
}

}  // namespace tw::python
