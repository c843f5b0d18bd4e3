// Walks a model's operators in order. The shapes that the file declares for results are not
// trusted.
#include "import/tflite/importer.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>

#include "graph/absent_inputs.h"
#include "import/inputs.h"
#include "import/missing_operators.h"
#include "import/pair_state.h"
#include "import/tflite/custom_options.h"
#include "import/tflite/operators.h"
#include "import/tflite/schema.h"
#include "ops/quantized.h"
#include "support/check.h"
#include "support/strided.h"
#include "support/text.h"

namespace tw::tflite {
namespace {

/// The body of a loop is converted more than once. This bounds how often, over the whole model.
constexpr std::int64_t max_conversions_per_operator = 32;
constexpr int max_depth = 32;

/// A model with variables is converted again until they have settled, which takes two or three
/// times.
constexpr int max_attempts = 16;

const Operator* find_operator(std::string_view name) {
  static const Operators all = [] {
    Operators list;
    for (const auto family :
         {arithmetic_operators, detection_operators, image_operators, movement_operators,
          product_operators, recurrent_operators, reduction_operators, resource_operators,
          signal_operators, subgraph_operators}) {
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

Term from_blocks(const Term& levels, const Blocks& blocks, const Subgraph& graph) {
  Composer& composer = levels.composer();
  const int axis = static_cast<int>(blocks.axis);
  const Shape shape = replaced(levels.shape(), axis, ceil_div(levels.size(axis), blocks.size));
  const auto by_block = [&](std::int64_t index, DType type) {
    return cast(type, reshape(composer.constant(*graph.tensors[index].data), shape));
  };
  const Term zeros = blocks.zero_points == omitted ? composer.scalar(levels.dtype(), 0)
                                                   : by_block(blocks.zero_points, levels.dtype());
  return dequantize_blocks(levels, by_block(blocks.scales, DType::Float32), zeros, axis,
                           blocks.size);
}

/// One conversion, of the model or of a subgraph that initializes its variables.
class Importer {
 public:
  Importer(const std::vector<Subgraph>& graphs, const CustomOperators& custom, Variables& variables)
      : graphs_(graphs), custom_(custom), variables_(variables) {
    survey();
  }

  void initialize(const OperatorDef& call_once) {
    variables_.begin(composer_, {});
    enter(options_of<schema::CallOnce>(call_once).subgraph(), {}, 1);
    variables_.finish_initializer();
  }

  /// Gives nothing if the variables have not settled.
  std::optional<Graph> attempt(const ImportOptions& options) {
    std::vector<std::pair<std::string, Term>> outputs;
    try {
      outputs = run(options);
    } catch (const Error&) {
      if (!variables_.learn(true)) throw;
      return std::nullopt;
    }
    if (variables_.learn(false)) return std::nullopt;
    return variables_.finish(outputs);
  }

 private:
  std::vector<std::pair<std::string, Term>> run(const ImportOptions& options) {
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

    std::set<std::string> taken(graph.output_names.begin(), graph.output_names.end());
    for (const DeclaredInput& input : inputs) taken.insert(input.name);
    variables_.begin(composer_, taken);
    const Terms results = convert(graph, std::move(values), 0);
    std::vector<std::pair<std::string, Term>> outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      expect_real(graph.tensors[graph.outputs[i]]);
      graph.tensors[graph.outputs[i]].dtype();  // Refuses a handle.
      outputs.emplace_back(graph.output_names[i], results[i]);
    }
    return outputs;
  }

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
    if (!op.is_custom) return nullptr;
    auto found = custom_.find("tflite." + op.type);
    if (found == custom_.end()) found = custom_.find(op.type);
    return found == custom_.end() ? nullptr : &found->second;
  }

  Term value(const Subgraph& graph, Terms& values, std::int64_t index) {
    if (index == omitted) return {};
    Term& term = values[index];
    if (term.defined()) return term;
    const TensorDef& tensor = graph.tensors[index];
    if (tensor.is_variable) return variables_.read(variables_.of_tensor(tensor), tensor);
    if (tensor.data) {
      term = composer_.constant(*tensor.data);
      composer_.name(term, tensor.name);
      if (tensor.blocks) term = from_blocks(term, *tensor.blocks, graph);
    } else if (std::ranges::count(tensor.shape, 0) > 0) {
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
    if (op.type == "CALL_ONCE" && depth > 0) throw Unsupported("it must be in the main graph");
    Call call(composer_, variables_, graph, op, std::move(inputs));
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
      const TensorDef& tensor = graph.tensors[op.outputs[i]];
      expect_type(results[i], tensor);
      if (tensor.is_variable && !values[op.outputs[i]].defined()) {
        variables_.write(variables_.of_tensor(tensor), results[i]);
      } else {
        values[op.outputs[i]] = results[i];
      }
      composer_.name(results[i], tensor.name);
    }
  }

  Terms apply_custom(const OpRef& op, const Call& call) {
    const std::string_view options = call.op.custom_options;
    Attrs attrs = options.empty() ? Attrs() : read_options(options);
    attrs.erase(absent_inputs);
    Terms inputs;
    for (int i = 0; i < std::ssize(call.inputs()); ++i) inputs.push_back(call.input(i));
    return composer_.apply(op, inputs, attrs);
  }

  static void expect_type(const Term& term, const TensorDef& tensor) {
    if (term.dtype() == (tensor.is_resource() ? DType::Int64 : tensor.dtype())) return;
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

  const std::vector<Subgraph>& graphs_;
  const CustomOperators& custom_;
  Variables& variables_;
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
  const std::vector<Subgraph> graphs = parse_model(source, options.signature);
  Variables variables;
  for (const OperatorDef& op : graphs[0].operators) {
    if (op.is_custom || op.type != "CALL_ONCE") continue;
    Importer importer(graphs, options.operators, variables);
    with_context([] { return std::string("CALL_ONCE"); }, [&] { importer.initialize(op); });
  }
  for (int attempt = 0; attempt < max_attempts; ++attempt) {
    if (auto graph = Importer(graphs, options.operators, variables).attempt(options)) {
      return pair_state(std::move(*graph), options);
    }
  }
  throw Unsupported("the sizes of the variables depend on each other too deeply");
}

}  // namespace tw::tflite
