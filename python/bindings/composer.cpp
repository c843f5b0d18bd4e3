// The composer, for importers that are written in Python. tilewright/_torch/terms.py wraps it, and
// keeps a composer alive for as long as its terms.
#include "ops/composer.h"

#include <deque>

#include "arrays.h"
#include "attributes.h"
#include "driver/network.h"
#include "expressions.h"
#include "import/onnx/operators.h"
#include "import/pin_inputs.h"
#include "ir/simplify.h"
#include "op_handle.h"
#include "support/check.h"
#include "support/text.h"
#include "values.h"

namespace tw::python {
namespace {

using nb::handle;
using AttributeType = onnx::AttributeProto::Type;

/// The version of ONNX's operators that `apply_onnx` follows.
constexpr int onnx_opset = 23;

/// Its terms point to it, so it stays where it is.
struct ComposerHandle : Composer {
  ComposerHandle() = default;
  ComposerHandle(const ComposerHandle&) = delete;
  ComposerHandle& operator=(const ComposerHandle&) = delete;
};

/// `None` is an undefined term.
Terms to_terms(handle items) {
  Terms terms;
  for (const handle item : items) terms.push_back(item.is_none() ? Term() : nb::cast<Term>(item));
  return terms;
}

Expr to_formula(handle number) { return to_expr(number, "a size"); }
Exprs to_formulas(handle numbers) { return to_exprs(numbers, "a size"); }
std::string to_name(handle name) { return to_text(name, "a name"); }

Ints to_axes(handle items) {
  Ints axes;
  for (const handle item : items) axes.push_back(to_integer(item, "an axis"));
  return axes;
}

/// The attributes of an ONNX node, with the texts that they view.
class OnnxAttributes {
 public:
  OnnxAttributes(const ComposerHandle& composer, handle given) {
    for_each_item(given, "the attributes", [&](const std::string& name, handle value) {
      if (value.is_none()) return;
      onnx::AttributeProto& attribute = attributes_.emplace_back();
      by_name[attribute.name = keep(name)] = &attribute;
      if (nb::isinstance<nb::str>(value)) {
        attribute.type = AttributeType::Text;
        attribute.text = keep(to_name(value));
      } else if (nb::isinstance<nb::float_>(value)) {
        attribute.type = AttributeType::Real;
        attribute.real = nb::cast<double>(value);
      } else if (const Expr number = try_expr(value); number.defined()) {
        attribute.type = AttributeType::Integer;
        attribute.integer = composer.fixed(quote(name), number);
      } else {
        read_list(composer, value, attribute);
      }
    });
  }

  onnx::Attributes by_name;

 private:
  std::string_view keep(std::string text) { return texts_.emplace_back(std::move(text)); }

  void read_list(const ComposerHandle& composer, handle items, onnx::AttributeProto& attribute) {
    for (const handle item : items) {
      if (nb::isinstance<nb::str>(item)) {
        attribute.texts.push_back(keep(to_name(item)));
      } else {
        attribute.integers.push_back(composer.fixed(quote(attribute.name), to_formula(item)));
      }
    }
    attribute.type = attribute.texts.empty() ? AttributeType::Integers : AttributeType::Texts;
  }

  std::deque<std::string> texts_;
  std::deque<onnx::AttributeProto> attributes_;
};

nb::list apply_onnx(ComposerHandle& composer, handle type, handle inputs, handle attrs,
                    int outputs) {
  const std::string name = to_name(type);
  const onnx::Operator* op = onnx::find_operator(name);
  ensure(op != nullptr && op->convert != nullptr, "an importer asks for an unknown ONNX operator");
  const onnx::NodeProto node{.type = name, .outputs = onnx::Names(outputs, "output")};
  const OnnxAttributes attributes(composer, attrs);
  onnx::Call call(composer, onnx_opset, node, to_terms(inputs), attributes.by_name);
  Terms results = op->convert(call);
  call.expect_all_read();
  results.resize(outputs);
  return to_list(results);
}

nb::list branch(ComposerHandle& composer, handle condition, handle if_true, handle if_false) {
  const Expr holds = to_formula(condition);
  InnerGraph other = composer.inner_graph(!holds, [&] { return to_terms(if_false()); });
  InnerGraph own =
      composer.inner_graph(holds, [&] { return to_terms(if_true()); }, other.arguments);
  return to_list(composer.branch(holds, std::move(own), std::move(other)));
}

/// `body` returns the carried terms, the stacked ones, and whether to proceed.
nb::list loop(ComposerHandle& composer, handle count, handle initial, handle body) {
  const auto iterate = [&](const Expr& index, const Terms& carried) {
    const nb::object result = body(to_tuple({index})[0], to_list(carried));
    return Iteration{to_terms(nb::object(result[0])), to_terms(nb::object(result[1])),
                     to_formula(nb::object(result[2]))};
  };
  return to_list(composer.loop(to_formula(count), to_terms(initial), iterate));
}

/// `state` holds the names of an input and an output, and the initial value, which is not copied.
Network finish(ComposerHandle& composer, handle outputs, handle state) {
  std::vector<std::pair<std::string, Term>> named;
  for_each_item(outputs, "the outputs", [&](const std::string& name, handle term) {
    named.emplace_back(name, nb::cast<Term>(term));
  });
  Graph graph = composer.finish(named);
  for (const handle tensor : state) {
    graph.add_state({to_name(nb::object(tensor[0])), to_name(nb::object(tensor[1])),
                     to_dense(to_view(nb::object(tensor[2])))});
  }
  return network_of(std::move(graph), {});
}

void bind_term(nb::module_& module) {
  nb::class_<Term>(module, "Term")
      .def_prop_ro("dtype", [](const Term& x) { return to_python(dtype_name(x.dtype())); })
      .def_prop_ro("shape", [](const Term& x) { return to_tuple(x.shape()); })
      .def("cast", [](const Term& x, handle type) { return cast(to_dtype(type), x); })
      .def("reshape", [](const Term& x, handle shape) { return reshape(x, to_formulas(shape)); })
      .def("expand", [](const Term& x, handle shape) { return expand(x, to_formulas(shape)); })
      .def("transpose", [](const Term& x, handle perm) { return transpose(x, to_axes(perm)); })
      .def("slice",
           [](const Term& x, int axis, handle start, handle count, std::int64_t step) {
             return slice(x, axis, to_formula(start), to_formula(count), step);
           })
      .def("reduce", [](const Term& x, handle kind,
                        handle axes) { return reduce(to_name(kind), x, to_axes(axes)); })
      .def_static("elementwise", [](handle op, handle operands, handle attrs) {
        const Terms terms = to_terms(operands);
        return elementwise(to_name(op), {terms.begin(), terms.end()}, to_attrs(attrs));
      });
}

void bind_sizes(nb::class_<ComposerHandle>& composer) {
  composer
      .def("require",
           [](ComposerHandle& self, handle condition, handle message, handle values) {
             self.require(to_formula(condition), to_name(message), to_formulas(values));
           })
      .def("proves", [](const ComposerHandle& self,
                        handle condition) { return self.proves(to_formula(condition)); })
      .def("read", [](ComposerHandle& self, const Term& term) { return to_tuple(self.read(term)); })
      .def("read_count",
           [](ComposerHandle& self, const Term& term) { return to_tuple({self.read_count(term)}); })
      .def("broadcast",
           [](ComposerHandle& self, handle a, handle b) {
             return to_tuple(broadcast_shape(self, to_formulas(a), to_formulas(b)));
           })
      .def_static("simplify", [](handle sizes) { return to_tuple(simplify(to_formulas(sizes))); });
}

}  // namespace

void bind_composer(nb::module_& module) {
  bind_term(module);
  nb::class_<ComposerHandle> composer(module, "Composer");
  bind_sizes(composer);
  composer.def(nb::init<>())
      .def("set_source", [](ComposerHandle& self, handle name) { self.set_source(to_name(name)); })
      .def("name",
           [](ComposerHandle& self, const Term& x, handle name) { self.name(x, to_name(name)); })
      .def("input",
           [](ComposerHandle& self, handle name, handle shape, handle type) {
             return self.input(to_name(name), {to_dtype(type), to_formulas(shape)});
           })
      .def("constant", [](ComposerHandle& self,
                          handle array) { return self.constant(to_dense(to_view(array))); })
      .def("tensor",
           [](ComposerHandle& self, handle type, handle shape, handle elements) {
             return self.tensor(to_dtype(type), to_axes(shape), to_formulas(elements));
           })
      .def("apply",
           [](ComposerHandle& self, const OpHandle& op, handle inputs, handle attrs) {
             return to_list(self.apply(op.op, to_terms(inputs), to_attrs(attrs)));
           })
      .def("apply_onnx", apply_onnx)
      .def("branch", branch)
      .def("loop", loop)
      .def("finish", finish);
  module.def("pin_inputs", [](const Network& network, const CompileOptions& options) {
    return network_of(pin_inputs(graph_of(network), options), source_files_of(network));
  });
}

}  // namespace tw::python
