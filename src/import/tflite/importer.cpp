// Walks a model's operators in order. The shapes that the file declares for results are not
// trusted.
#include "import/tflite/importer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "import/inputs.h"
#include "import/missing_operators.h"
#include "import/tflite/operators.h"
#include "support/check.h"
#include "support/strided.h"
#include "support/text.h"

namespace tw::tflite {
namespace {

/// The body of a loop is converted more than once. This bounds how often, over the whole model.
constexpr std::int64_t max_conversions_per_operator = 32;
constexpr int max_depth = 32;

const Operator* find_operator(std::string_view name) {
  static const Operators all = [] {
    Operators list;
    for (const auto family : {arithmetic_operators, detection_operators, image_operators,
                              movement_operators, product_operators, recurrent_operators,
                              reduction_operators, signal_operators, subgraph_operators}) {
      for (Operator& op : family()) list.push_back(std::move(op));
    }
    return list;
  }();
  const auto found = std::ranges::find(all, name, &Operator::name);
  return found == all.end() ? nullptr : &*found;
}

/// Operators have no names, so each goes by that of its first result.
const std::string& name_of(const OperatorDef& op, const Subgraph& graph) {
  return op.outputs.empty() ? op.type : graph.tensors[op.outputs[0]].name;
}

/// What to do about an operator that is not supported.
std::string_view advice_on(std::string_view type) {
  if (type == "edgetpu-custom-op") return "use the model from before the Edge TPU compiler";
  if (type == "VAR_HANDLE") return "convert the model with its state as inputs and outputs";
  if (type.starts_with("Flex")) return "convert the model without SELECT_TF_OPS";
  return {};
}

/// The others would take the bits of a complex number for an integer.
bool takes_complex(const OperatorDef& op) {
  static const std::vector<std::string_view> types{
      "COMPLEX_ABS", "CONCATENATION", "EXPAND_DIMS", "GATHER",        "IMAG",
      "PACK",        "REAL",          "RESHAPE",     "SHAPE",         "SLICE",
      "SPLIT",       "SPLIT_V",       "SQUEEZE",     "STRIDED_SLICE", "TRANSPOSE"};
  return std::ranges::count(types, op.type) > 0;
}

void expect_real(const TensorDef& tensor) {
  if (tensor.is_complex()) {
    throw Unsupported(fmt::format("the tensor {} cannot be complex here", quote(tensor.name)));
  }
}

DeclaredInput declaration(const TensorDef& tensor, bool is_first) {
  expect_real(tensor);
  std::vector<Dim> shape;
  for (const std::int64_t size : tensor.signature) {
    shape.push_back(size != -1 ? Dim(size) : Dim(is_first && shape.empty() ? "batch" : ""));
  }
  return {tensor.name, tensor.dtype(), shape};
}

class Importer {
 public:
  Importer(std::vector<Subgraph> graphs, const CustomOperators& custom)
      : graphs_(std::move(graphs)), custom_(custom) {}

  Graph run(const ImportOptions& options) {
    survey();
    const Subgraph& graph = graphs_[0];
    if (graph.outputs.empty()) throw InvalidModel("the model has no outputs");
    std::vector<DeclaredInput> inputs;
    for (const std::int64_t index : graph.inputs) {
      inputs.push_back(declaration(graph.tensors[index], inputs.empty()));
    }
    std::map<std::string, Array> weights;
    for (const TensorDef& tensor : graph.tensors) {
      if (tensor.data && !options.constants.empty()) weights[tensor.name] = *tensor.data;
    }
    for (const DeclaredInput& input : inputs) weights.erase(input.name);
    const std::map<std::string, Term> terms = declare_inputs(composer_, inputs, weights, options);
    Terms values(graph.tensors.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      const TensorDef& tensor = graph.tensors[i];
      if (tensor.data && options.constants.contains(tensor.name)) values[i] = terms.at(tensor.name);
    }
    for (const std::int64_t index : graph.inputs)
      values[index] = terms.at(graph.tensors[index].name);

    const Terms results = convert(graph, std::move(values), 0);
    std::vector<std::pair<std::string, Term>> outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      expect_real(graph.tensors[graph.outputs[i]]);
      outputs.emplace_back(graph.tensors[graph.outputs[i]].name, results[i]);
    }
    return composer_.finish(outputs);
  }

 private:
  void survey() {
    MissingOperators missing;
    for (const Subgraph& graph : graphs_) {
      conversions_left_ += max_conversions_per_operator * (std::ssize(graph.operators) + 1);
      for (const OperatorDef& op : graph.operators) {
        if (find_custom(op) != nullptr || find_operator(op.type) != nullptr) continue;
        missing.add(op.type, name_of(op, graph), advice_on(op.type));
      }
    }
    missing.report();
  }

  const OpRef* find_custom(const OperatorDef& op) const {
    const auto found = op.is_custom ? custom_.find(op.type) : custom_.end();
    return found == custom_.end() ? nullptr : &found->second;
  }

  Term value(const Subgraph& graph, Terms& values, std::int64_t index) {
    if (index == omitted) return {};
    Term& term = values[index];
    if (term.defined()) return term;
    const TensorDef& tensor = graph.tensors[index];
    if (tensor.data) {
      term = composer_.constant(*tensor.data);
      composer_.name(term, tensor.name);
    } else if (tensor.is_variable || std::ranges::count(tensor.shape, 0) > 0) {
      term = full(composer_, tensor.dtype(), to_shape(tensor.shape),
                  tensor.is_quantized() ? tensor.quantization.zero_point() : 0);
    } else {
      tensor.dtype();
      throw InvalidModel(
          fmt::format("{} is not an input, a constant or an earlier result", quote(tensor.name)));
    }
    return term;
  }

  Terms convert(const Subgraph& graph, Terms values, int depth) {
    conversions_left_ -= std::ssize(graph.operators) + 1;
    if (conversions_left_ < 0 || depth > max_depth) {
      throw Unsupported("loops and branches nest too deeply, or call themselves");
    }
    for (const OperatorDef& op : graph.operators) {
      with_context(
          [&] {
            return fmt::format("node {} ({})", quote(name_of(op, graph)), printable(op.type));
          },
          [&] { convert(op, graph, values, depth); });
    }
    Terms outputs;
    for (const std::int64_t index : graph.outputs) outputs.push_back(value(graph, values, index));
    return outputs;
  }

  void convert(const OperatorDef& op, const Subgraph& graph, Terms& values, int depth) {
    const std::string& name = name_of(op, graph);
    composer_.set_source(name);
    Terms inputs;
    for (const std::int64_t index : op.inputs) {
      inputs.push_back(value(graph, values, index));
      if (index != omitted && !takes_complex(op)) expect_real(graph.tensors[index]);
    }
    Call call(composer_, graph, op, std::move(inputs));
    call.run_subgraph = [&](std::int64_t index, const Terms& arguments) {
      Terms outputs = enter(index, arguments, depth + 1);
      composer_.set_source(name);
      return outputs;
    };
    const OpRef* custom = find_custom(op);
    const Terms results =
        custom ? apply_custom(*custom, call) : find_operator(op.type)->convert(call);
    if (results.size() != op.outputs.size()) {
      throw InvalidModel(
          fmt::format("it gives {} results, not {}", results.size(), op.outputs.size()));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      expect_type(results[i], graph.tensors[op.outputs[i]]);
      values[op.outputs[i]] = results[i];
      composer_.name(results[i], graph.tensors[op.outputs[i]].name);
    }
  }

  /// The user's operator takes those options that it has attributes for.
  Terms apply_custom(const OpRef& op, const Call& call) {
    Attrs attrs;
    const std::string_view options = call.op.custom_options;
    for (const auto& [key, number] :
         options.empty() ? std::map<std::string, double>() : read_numbers(options)) {
      const auto spec = std::ranges::find(op->attrs, key, &AttrSpec::name);
      if (spec == op->attrs.end()) continue;
      const bool is_whole = std::holds_alternative<std::int64_t>(spec->fallback);
      attrs[key] = is_whole ? Attr(std::int64_t{std::llround(number)}) : Attr(number);
    }
    Terms inputs;
    for (int i = 0; i < std::ssize(call.inputs()); ++i) inputs.push_back(call.input(i));
    return composer_.apply(op, inputs, attrs);
  }

  static void expect_type(const Term& term, const TensorDef& tensor) {
    if (term.dtype() == tensor.dtype()) return;
    throw InvalidModel(fmt::format("{} is declared as {} but turns out {}", quote(tensor.name),
                                   dtype_name(tensor.dtype()), dtype_name(term.dtype())));
  }

  Terms enter(std::int64_t index, const Terms& arguments, int depth) {
    if (index < 0 || index >= std::ssize(graphs_) ||
        graphs_[index].inputs.size() != arguments.size()) {
      throw InvalidModel(
          fmt::format("there is no subgraph {} with {} inputs", index, arguments.size()));
    }
    const Subgraph& graph = graphs_[index];
    Terms values(graph.tensors.size());
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      expect_type(arguments[i], graph.tensors[graph.inputs[i]]);
      values[graph.inputs[i]] = arguments[i];
    }
    return convert(graph, std::move(values), depth);
  }

  std::vector<Subgraph> graphs_;
  const CustomOperators& custom_;
  Composer composer_;
  std::int64_t conversions_left_ = 0;
};

}  // namespace

Graph import_model(ModelSource source, const ImportOptions& options) {
  if (!source.owner || reinterpret_cast<std::uintptr_t>(source.bytes.data()) % 8 != 0) {
    const auto copy = std::make_shared<const Array>(
        clone({DType::UInt8, {std::ssize(source.bytes)}, const_cast<char*>(source.bytes.data())}));
    source = {bytes_text(*copy), copy, source.path};
  }
  return Importer(parse_model(source), options.operators).run(options);
}

}  // namespace tw::tflite
