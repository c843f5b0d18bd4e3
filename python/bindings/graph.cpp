#include "graph/graph.h"

#include "arrays.h"
#include "attributes.h"
#include "callback.h"
#include "driver/network.h"
#include "expressions.h"
#include "op_handle.h"
#include "ops/ops.h"
#include "support/distinct_names.h"
#include "support/text.h"
#include "tilewright/passes.h"
#include "values.h"

namespace tw::python {
namespace {

using nb::arg;
using nb::handle;

struct ValueHandle {
  Network network;
  ValueId id;

  const Value& value() const { return graph_of(network)[id]; }
  Network::Edge edge() const { return {id, &graph_of(network)}; }
};

struct NodeHandle {
  Network network;
  NodeId id;

  const Node& node() const { return graph_of(network).nodes()[id]; }
};

nb::list to_values(const Network& network, const std::vector<ValueId>& ids) {
  nb::list list;
  for (const ValueId id : ids) list.append(ValueHandle{network, id});
  return list;
}

Network::Edge to_edge(handle value) {
  if (!nb::isinstance<ValueHandle>(value)) reject_type(value, "a graph's tensor", "a Value");
  return nb::cast<const ValueHandle&>(value).edge();
}

OpHandle make_op(handle name, handle compute, handle layout) {
  const auto definition = [call = Callback(compute)](const std::vector<Tensor>& inputs,
                                                     const Attrs& attrs) {
    return call([&](handle function) {
      return to_tensors(call_with(function, inputs, attrs), "an operator's result");
    });
  };
  const auto rule = [call = Callback(layout)](const Attrs& attrs, const std::string& from,
                                              const std::string& to) {
    return call([&](handle function) {
      const nb::object result = function(to_dict(attrs), to_python(from), to_python(to));
      return result.is_none() ? std::nullopt : std::optional(to_attrs(result));
    });
  };
  return {define_op(to_text(name, "`name`"), definition, layout.is_none() ? LayoutRule() : rule)};
}

ValueHandle add_input(Network& network, handle name, handle shape, handle dtype) {
  Shape sizes;
  for (const nb::object& size : to_items(shape)) {
    sizes.push_back(nb::isinstance<nb::str>(size) ? te::var(to_text(size, "a size"))
                                                  : to_expr(size, "a size"));
  }
  return {network, network.input(to_text(name, "`name`"), sizes, to_dtype(dtype)).id};
}

nb::list apply(const OpHandle& op, Network& network, const nb::list& operands, handle attrs) {
  std::vector<Network::Edge> inputs;
  for (const handle operand : operands) inputs.push_back(to_edge(operand));
  std::vector<ValueId> results;
  for (const Network::Edge edge : network.apply(op.op, inputs, to_attrs(attrs)))
    results.push_back(edge.id);
  return to_values(network, results);
}

/// Python's operators are those of `tw.ops`.
void bind_arithmetic(nb::class_<ValueHandle>& value) {
  const auto function = [](const char* op) -> nb::object {
    return nb::module_::import_("tilewright.ops").attr(op);
  };
  for (const auto& [name, op] :
       std::initializer_list<std::pair<std::string, const char*>>{{"add", "add"},
                                                                  {"sub", "subtract"},
                                                                  {"mul", "multiply"},
                                                                  {"truediv", "divide"},
                                                                  {"matmul", "matmul"}}) {
    for (const bool is_reflected : {false, true}) {
      const auto method = [=, op = op](const ValueHandle& self, handle other) {
        if (std::string_view(op) == "divide" && !is_float(self.value().dtype))
          throw InvalidModel(
              "`/` divides floats; for integers use tw.ops.divide, or cast them first");
        return is_reflected ? function(op)(other, ValueHandle(self))
                            : function(op)(ValueHandle(self), other);
      };
      value.def(((is_reflected ? "__r" : "__") + name + "__").c_str(), method);
    }
  }
  value.def("__neg__", [=](handle self) { return function("negative")(self); });
  // Has numpy's arrays leave their operators to ours.
  value.attr("__array_ufunc__") = nb::none();
}

void bind_value(nb::module_& module) {
  nb::class_<ValueHandle> value(module, "Value", "A tensor of a graph.");
  bind_arithmetic(value);
  value.def_prop_ro("graph", [](const ValueHandle& self) { return self.network; })
      .def_prop_ro("name", [](const ValueHandle& self) { return to_python(self.value().name); })
      .def_prop_ro("dtype", [](const ValueHandle& self) { return to_numpy(self.value().dtype); })
      .def_prop_ro("shape", [](const ValueHandle& self) { return to_tuple(self.value().shape); })
      .def(
          "__eq__",
          [](const ValueHandle& a, const ValueHandle& b) {
            return a.id == b.id && a.edge().graph == b.edge().graph;
          },
          nb::is_operator())
      .def("__hash__", [](const ValueHandle& self) { return self.id; })
      .def("__repr__", [](const ValueHandle& self) {
        return to_python("Value(" + quote(self.value().name) + ", " + to_string(self.value()) +
                         ")");
      });
}

void bind_node(nb::module_& module) {
  nb::class_<NodeHandle>(module, "Node", "One use of an operator in a graph.")
      .def_prop_ro("op", [](const NodeHandle& self) { return to_python(self.node().op->name); })
      .def_prop_ro(
          "name",
          [](const NodeHandle& self) {
            return to_python(self.node().sources.empty() ? "" : self.node().sources[0]);
          },
          "That of the source model's node that it stands for.")
      .def_prop_ro("attrs", [](const NodeHandle& self) { return to_dict(self.node().attrs); })
      .def_prop_ro(
          "inputs",
          [](const NodeHandle& self) { return to_values(self.network, self.node().inputs); })
      .def_prop_ro(
          "outputs",
          [](const NodeHandle& self) { return to_values(self.network, self.node().outputs); })
      .def_prop_ro(
          "regions",
          [](const NodeHandle& self) {
            nb::list regions;
            for (const Graph& inner : self.node().inner_graphs)
              regions.append(network_of(inner, source_files_of(self.network)));
            return regions;
          },
          "Copies of the graphs that a region, a branch or a loop holds.")
      .def("__repr__", [](handle self) {
        return nb::str("Node(op={0.op!r}, name={0.name!r}, attrs={0.attrs})").format(self);
      });
}

void bind_network(nb::module_& module) {
  nb::class_<Network>(module, "Graph", "A model as operators, before it is compiled.")
      .def(nb::init<>())
      .def("input", add_input, arg("name"), arg("shape"), arg("dtype") = "float32",
           "Each size is an integer, or the name of one that is known only when the model runs.")
      .def(
          "constant",
          [](Network& self, handle array) {
            return ValueHandle{self, self.constant(to_dense(to_view(array))).id};
          },
          arg("array"), "Takes a copy of the array.")
      .def(
          "output",
          [](Network& self, handle name, handle value) {
            self.output(to_text(name, "`name`"), to_edge(value));
          },
          arg("name"), arg("value"))
      .def_prop_ro("inputs",
                   [](const Network& self) { return to_values(self, graph_of(self).inputs()); })
      .def_prop_ro("outputs",
                   [](const Network& self) {
                     nb::dict outputs;
                     const std::vector<GraphOutput>& all = graph_of(self).outputs();
                     for (const std::string& name : distinct_names(all)) {
                       const ValueId value = all[outputs.size()].value;
                       outputs[to_python(name)] = ValueHandle{self, value};
                     }
                     return outputs;
                   })
      .def_prop_ro("nodes",
                   [](const Network& self) {
                     nb::list nodes;
                     for (NodeId id = 0; id < std::ssize(graph_of(self).nodes()); ++id)
                       nodes.append(NodeHandle{self, id});
                     return nodes;
                   })
      .def("__str__", [](const Network& self) { return to_python(to_string(self)); });
}

void bind_operators(nb::module_& module) {
  nb::class_<OpHandle>(module, "Op")
      .def(nb::new_(&make_op), arg("name"), arg("compute"), arg("layout").none())
      .def("apply", apply)
      .def("defaults", [](const OpHandle& self) { return to_dict(complete_attrs(*self.op, {})); })
      .def("offer_as", [](const OpHandle& self, handle name, CompileOptions& options) {
        options.operators[to_text(name, "`name`")] = self.op;
      });
  module.def("built_in_ops", [] {
    nb::dict ops;
    for (const OpRef& op : all_ops()) ops[to_python(op->name)] = OpHandle{op};
    return ops;
  });
}

void bind_passes(nb::module_& module) {
  module.def("convert_layout", [](const Network& network, const CompileOptions& options) {
    const Network copy = copy_of(network);
    return without_gil([&] { return convert_layout(copy, options.layouts); });
  });
  module.def("partition", [](const Network& network, const CompileOptions& options,
                             const nb::list& patterns) {
    PartitionOptions chosen{.libraries = options.offload, .exclude = options.offload_exclude};
    for (const handle pattern : patterns) chosen.patterns.push_back(to_text(pattern, "a pattern"));
    const Network copy = copy_of(network);
    return without_gil([&] { return partition(copy, chosen); });
  });
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_value(module);
  bind_node(module);
  bind_network(module);
  bind_operators(module);
  bind_passes(module);
  module.def("import_file", [](handle path, const CompileOptions& options) {
    const std::string name = to_path(path);
    return without_gil([&] { return import_model(name, options); });
  });
  module.def("import_bytes", [](const nb::bytes& model, const CompileOptions& options) {
    const std::span bytes(static_cast<const std::byte*>(model.data()), model.size());
    return without_gil([&] { return import_model(bytes, options); });
  });
  module.def("compile_graph", [](const Network& network, const CompileOptions& options) {
    // Another thread may go on adding to the graph.
    const Network copy = copy_of(network);
    return without_gil([&] { return compile(copy, options); });
  });
}

}  // namespace tw::python
