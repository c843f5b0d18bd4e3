// Walks a model's nodes in order. Functions, and branches whose condition is known, are inlined.
#include "import/onnx/importer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "graph/absent_inputs.h"
#include "graph/structure.h"
#include "import/inputs.h"
#include "import/onnx/four_bits.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/sequences.h"
#include "import/onnx/opsets.h"
#include "import/onnx/survey.h"
#include "import/onnx/task.h"
#include "import/pair_state.h"
#include "import/shared_names.h"
#include "support/check.h"
#include "support/text.h"

namespace tw::onnx {
namespace {

/// Loops and branches are converted more than once. This bounds how often, over the whole model.
constexpr std::int64_t max_conversions_per_node = 32;
constexpr std::int64_t spare_conversions = 20'000;
constexpr int max_scope_depth = 200;

/// A decision that the run takes, and how each side of it goes on.
struct Fork {
  Expr condition;
  std::function<void(Task&, bool side)> begin;
  std::array<std::string_view, 2> cases;  ///< In words: the false side, then the true one.
};

/// The next size of which a Squeeze without axes has to know whether it is 1, or undefined.
Expr undecided_size(Call& call) {
  const Term axes = call.list("axes", 1, 13);
  if (axes.defined() && !is_constant(product(axes.shape()), 0)) return {};
  for (const Expr& size : call.input(0).shape()) {
    if (call.composer.may_be_one(size) && !call.composer.proves(size == 1)) return size;
  }
  return {};
}

class Importer {
 public:
  Importer(const ModelProto& model, const CustomOperators& custom, Composer& composer)
      : model_(model),
        custom_(custom),
        composer_(composer),
        conversions_left_(survey(model, custom) * max_conversions_per_node + spare_conversions) {}

  /// Declares the inputs that are not `given`. `initial` gets the file's values for the state.
  Data run(const ImportOptions& options, const std::map<std::string, Term>& given,
           const SizeGroups& groups, std::map<std::string, Array>& initial) {
    const GraphProto& graph = model_.graph;
    if (graph.outputs.empty()) throw InvalidModel("the model has no outputs");
    std::map<std::string, Array> weights;
    const auto scope = std::make_shared<Scope>(Scope{.graph = &graph, .opsets = &model_.opsets});
    for (const TensorProto& tensor : graph.initializers) {
      if (const Array* array = tensor.initializer()) {
        weights[std::string(tensor.name)] = *array;
      } else {
        scope->unsupported[tensor.name] = &tensor;
      }
    }
    std::vector<DeclaredInput> inputs;
    for (const ValueInfo& input : graph.inputs) {
      const std::string name(input.name);
      if (is_state(name, options)) {
        state_.insert(input.name);
        initial.insert(weights.extract(name));
      }
      if (!weights.contains(name) && !given.contains(name) &&
          !scope->unsupported.contains(input.name))
        inputs.push_back(declaration(input));
    }
    names_may_differ_ = !groups.empty();
    const std::map<std::string, Term> terms =
        declare_inputs(composer_, inputs, weights, options, groups);
    scope->values.insert(given.begin(), given.end());
    scope->values.insert(terms.begin(), terms.end());
    for (const TensorProto& tensor : graph.initializers) {
      if (tensor.nibbles) scope->values[tensor.name].has_four_bits = true;
    }
    return finish(Task::of(scope));
  }

 private:
  static DeclaredInput declaration(const ValueInfo& input) {
    return with_context(
        [&] { return "input " + quote(input.name); },
        [&]() -> DeclaredInput {
          if (!input.is_tensor)
            throw Unsupported("a model's inputs must be tensors, not sequences, maps or optionals");
          return {std::string(input.name), element_type(input.type_code), input.shape};
        });
  }

  int opset_of(const Step& step) const {
    for (const Opsets* opsets : {step.scope->opsets, &model_.opsets}) {
      if (const auto found = opsets->find(step.node->domain); found != opsets->end()) {
        return found->second;
      }
    }
    // ONNX Runtime's optimizer may use its own domain without importing it.
    return step.node->domain == "com.microsoft" ? 1 : 0;
  }

  Data finish(Task task) {
    while (!task.steps.empty()) {
      const Step step = std::move(task.steps.back());
      task.steps.pop_back();
      const auto context = [&] {
        return fmt::format("node {} ({}, opset {})", quote(step.name()),
                           printable(step.node->qualified_type()), opset_of(step));
      };
      with_context(context, [&] { take(step, task); });
    }
    Data results;
    for (const auto& [scope, name] : task.results) results.push_back(scope->output(name));
    return results;
  }

  void take(const Step& step, Task& task) {
    if (--conversions_left_ < 0) {
      throw Unsupported(
          "too many branches and loops have shapes that vary; fix the sizes of the inputs");
    }
    const NodeProto& node = *step.node;
    Data inputs;
    if (step.callee) {
      for (const auto name : step.callee->graph->outputs)
        inputs.push_back(step.callee->output(name));
      return bind(step, inputs);
    }
    for (const std::string_view name : node.inputs) inputs.push_back(step.scope->find(name));
    const OpRef* custom = find_custom(custom_, node);
    if (const FunctionProto* function = model_.function(node); function && custom == nullptr)
      return task.inline_call(step, enter(*function, step, inputs));
    composer_.set_source(step.name());
    convert(step, inputs, custom, task);
  }

  void convert(const Step& step, const Data& inputs, const OpRef* custom, Task& task) {
    const NodeProto& node = *step.node;
    const std::span data_ops =
        custom != nullptr ? std::span<const DataOperator>() : data_operators();
    const auto data_op = std::ranges::find(data_ops, node.qualified_type(), &DataOperator::name);
    Terms tensors;
    for (const Datum& input : inputs)
      tensors.push_back(data_op != data_ops.end() ? input.tensor : as_tensors({input})[0]);
    Attributes attributes = attributes_of(step);
    const FourBits four_bits(node, inputs, attributes);
    Call call(composer_, opset_of(step), node, std::move(tensors), std::move(attributes));
    call.producer = model_.producer;
    call.is_state = [&](int position) { return state_.contains(node.inputs.at(position)); };
    const auto run_subgraph = [&](const GraphProto& graph, const Data& arguments) {
      Data outputs = finish(Task::of(enter(graph, step, arguments)));
      composer_.set_source(step.name());
      return outputs;
    };
    call.run_subgraph = [&](const GraphProto& graph, const Terms& arguments) {
      return as_tensors(run_subgraph(graph, as_data(arguments)));
    };
    if (custom != nullptr) {
      if (names_may_differ_) throw Unsupported("the operator may rely on the names of sizes");
      bind(step, as_data(apply_custom(*custom, call, node.inputs.size())));
      return call.expect_all_read();
    }
    if (call.opset == 0)
      throw InvalidModel("the model imports no opset for this operator; the file may be truncated");
    check_opset(node, call.opset);
    const Operator* op = find_operator(node.qualified_type());
    ensure(op != nullptr, "an operator has changed since the survey");
    if (op->name == "If") return take_branch(call, step, task);
    if (const Expr size = op->name == "Squeeze" ? undecided_size(call) : Expr(); size.defined()) {
      const auto again = [&](Task& side, bool) { side.steps.push_back(step); };
      return fork(step, task, {size == 1, again, {"a size other than 1", "a size of 1"}}, 1);
    }
    if (data_op != data_ops.end()) {
      for (int i = 0; i < std::ssize(inputs); ++i) call.optional_input(i);
      bind(step, data_op->convert({call, inputs, run_subgraph}));
    } else {
      Data results = four_bits.convert(op->convert, call);
      if (op->name == "ConstantOfShape" && call.has("value"))
        results[0].filler = call.tensor("value");
      bind(step, results);
    }
    call.expect_all_read();
  }

  Terms apply_custom(const OpRef& op, Call& call, std::size_t count) {
    Attrs attrs = call.all_attributes();
    Terms given;
    Ints absent;
    for (int i = 0; std::cmp_less(i, count); ++i) {
      if (!call.optional_input(i).defined()) continue;
      while (std::ssize(given) + std::ssize(absent) < i)
        absent.push_back(std::ssize(given) + std::ssize(absent));
      given.push_back(call.input(i));
    }
    attrs.erase(absent_inputs);
    if (!absent.empty()) attrs[absent_inputs] = absent;
    return composer_.apply(op, given, std::move(attrs));
  }

  void take_branch(Call& call, const Step& step, Task& task) {
    const Expr condition = call.read_one(call.input(0)) != 0;
    const GraphProto& if_true = call.graph("then_branch");
    const GraphProto& if_false = call.graph("else_branch");
    call.expect_all_read();
    if (if_true.outputs.size() != if_false.outputs.size())
      throw InvalidModel("the branches have different numbers of outputs");
    const auto begin = [&](Task& rest, bool side) {
      rest.inline_call(step, enter(side ? if_true : if_false, step, {}));
    };
    if (const bool holds = composer_.proves(condition); holds || composer_.proves(!condition))
      return begin(task, holds);
    fork(step, task, {condition, begin, {"the else branch", "the then branch"}}, 0);
  }

  /// Where the sides differ in a rank, each gets its own copy of the steps that follow, at least
  /// `count` of them, until no later step reads a value whose rank varies.
  void fork(const Step& step, Task& task, const Fork& sides, std::size_t count) {
    for (;; count = std::max<std::size_t>(2 * count, 1)) {
      const bool is_all = count >= task.steps.size();
      if (try_fork(step, task, sides, std::min(count, task.steps.size()), is_all)) return;
    }
  }

  bool try_fork(const Step& step, Task& task, const Fork& sides, std::size_t count, bool is_all) {
    const Task part = task.next_steps(step, count);
    const Expr mark = variable("mark");
    std::array<InnerGraph, 2> branches;
    std::array<Data, 2> results;
    std::vector<Carrier> carriers;
    const auto build = [&](bool side) {
      const auto body = [&] {
        Task own = part;
        sides.begin(own, side);
        results[side] = finish(std::move(own));
        composer_.set_source(step.name());
        return pack(results[side], carriers);
      };
      branches[side] = composer_.inner_graph(side ? sides.condition : !sides.condition, body,
                                             side ? branches[0].arguments : std::vector<ValueId>());
    };
    for (const bool side : {false, true}) {
      try {
        build(side);
      } catch (const InvalidModel& error) {
        // Taking a side that is ill-typed becomes an error at run time.
        composer_.require(side ? !sides.condition : sides.condition,
                          fmt::format("the inputs select {}, whose shapes do not fit: {}",
                                      sides.cases[side], error.what()));
        sides.begin(task, !side);
        return true;
      }
    }
    for (std::size_t i = 0; i < part.results.size(); ++i) {
      Carrier& carrier = carriers.emplace_back(results[0][i], mark);
      try {
        carrier.widen(results[1][i], false);
      } catch (const Unsupported&) {  // The items of a sequence differ in rank.
        if (is_all) throw;
        return false;
      }
      if (carrier.varies_in_rank() && task.reads_later(part.results[i].name, count)) return false;
    }
    const bool varies = std::ranges::any_of(carriers, &Carrier::varies_in_rank);
    if (varies || !std::ranges::all_of(carriers, &Carrier::is_tensor)) {
      for (const bool side : {false, true}) build(side);
    }
    const Terms merged =
        composer_.branch(sides.condition, std::move(branches[1]), std::move(branches[0]));
    auto next = merged.begin();
    for (std::size_t i = 0; i < carriers.size(); ++i)
      define(*part.results[i].scope, part.results[i].name, carriers[i].unpack(next));
    task.steps.resize(task.steps.size() - count);
    return true;
  }

  /// Until the carriers are known, all that can be given is the plain tensors.
  Terms pack(const Data& data, const std::vector<Carrier>& carriers) {
    Terms tensors;
    for (std::size_t i = 0; i < data.size(); ++i) {
      if (!carriers.empty()) carriers[i].pack(composer_, data[i], tensors);
      if (carriers.empty() && data[i].tensor.defined()) tensors.push_back(data[i].tensor);
    }
    return tensors;
  }

  static Attributes attributes_of(const Step& step) {
    Attributes attributes;
    for (const AttributeProto& attribute : step.node->attributes) {
      if (attribute.reference.empty()) {
        attributes[attribute.name] = &attribute;
      } else if (const auto found = step.scope->arguments.find(attribute.reference);
                 found != step.scope->arguments.end()) {
        attributes[attribute.name] = found->second;
      }
    }
    return attributes;
  }

  static ScopeRef open_scope(const GraphProto& graph, const Step& step, const Data& inputs) {
    const Scope& outer = *step.scope;
    if (outer.depth >= max_scope_depth)
      throw Unsupported("functions and subgraphs nest too deeply");
    if (inputs.size() > graph.inputs.size()) {
      throw InvalidModel(
          fmt::format("its body takes {} inputs, not {}", graph.inputs.size(), inputs.size()));
    }
    auto scope = std::make_shared<Scope>(
        Scope{&graph, step.scope, outer.opsets, outer.arguments, outer.prefix, outer.depth + 1});
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      scope->values[graph.inputs[i].name] = i < inputs.size() ? inputs[i] : Datum();
    }
    return scope;
  }

  ScopeRef enter(const GraphProto& graph, const Step& step, const Data& inputs) {
    ScopeRef scope = open_scope(graph, step, inputs);
    for (const TensorProto& tensor : graph.initializers) {
      if (scope->values[tensor.name].defined()) continue;
      if (const Array* array = tensor.initializer()) {
        scope->values[tensor.name] = composer_.constant(*array);
        scope->values[tensor.name].has_four_bits = tensor.nibbles.has_value();
      } else {
        scope->values.erase(tensor.name);
        scope->unsupported[tensor.name] = &tensor;
      }
    }
    return scope;
  }

  static ScopeRef enter(const FunctionProto& function, const Step& step, const Data& inputs) {
    ScopeRef scope = open_scope(function.body, step, inputs);
    scope->parent = nullptr;
    scope->opsets = &function.opsets;
    scope->prefix = step.name() + "/";
    scope->arguments = attributes_of(step);
    for (const AttributeProto& attribute : function.defaults) {
      scope->arguments.try_emplace(attribute.name, &attribute);
    }
    return scope;
  }

  void define(Scope& scope, std::string_view name, const Datum& datum) {
    scope.values[name] = datum;
    if (datum.tensor.defined()) composer_.name(datum.tensor, scope.prefix + std::string(name));
  }

  void bind(const Step& step, const Data& results) {
    const Names& names = step.node->outputs;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      if (i >= results.size() || !results[i].defined()) {
        throw InvalidModel(fmt::format("the operator has no output {}", i));
      }
      define(*step.scope, names[i], results[i]);
    }
  }

  const ModelProto& model_;
  const CustomOperators& custom_;
  Composer& composer_;
  std::set<std::string_view> state_;  ///< The names of the inputs that are state.
  std::int64_t conversions_left_;
  bool names_may_differ_ = false;
};

Term output_tensor(std::string_view name, const Datum& datum) {
  if (datum.tensor.defined() && !datum.has_four_bits) return datum.tensor;
  throw Unsupported(fmt::format(
      "output {}: {}", quote(name),
      datum.items ? "a model's outputs must be tensors, not sequences or optionals"
                  : "int4 and uint4 are supported only inside the graph; cast it to 8 bits"));
}

Graph import_graph(const ModelProto& model, const ImportOptions& options,
                   const SizeGroups& groups) {
  Composer composer;
  std::map<std::string, Array> initial;
  const Data results =
      Importer(model, options.operators, composer).run(options, {}, groups, initial);
  const Names& names = model.graph.outputs;
  std::vector<std::pair<std::string, Term>> outputs;
  for (std::size_t i = 0; i < results.size(); ++i)
    outputs.emplace_back(names[i], output_tensor(names[i], results[i]));
  Graph graph = pair_state(composer.finish(outputs), options, initial);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i].rank.defined()) continue;
    if (std::ranges::count(graph.state(), outputs[i].first, &StateTensor::output) > 0)
      throw Unsupported("the rank of the state " + quote(names[i]) + " varies");
    add_rank(graph, outputs[i].first, results[i].rank);
  }
  return graph;
}

}  // namespace

Graph import_model(const ModelSource& source, const ImportOptions& options) {
  const ModelProto model = parse_model(source);
  std::vector<DeclaredInput> inputs;
  for (const ValueInfo& input : model.graph.inputs)
    inputs.push_back({.name = std::string(input.name), .shape = input.shape});
  return import_with_shared_names(inputs, options, [&](const SizeGroups& groups) {
    return import_graph(model, options, groups);
  });
}

std::map<std::string, Term> inline_model(const ModelProto& model, Composer& composer,
                                         const std::map<std::string, Term>& inputs,
                                         const ImportOptions& options) {
  std::map<std::string, Array> initial;
  const Terms results =
      as_tensors(Importer(model, options.operators, composer).run(options, inputs, {}, initial));
  std::map<std::string, Term> outputs;
  for (std::size_t i = 0; i < results.size(); ++i)
    outputs.emplace(model.graph.outputs[i], results[i]);
  return outputs;
}

}  // namespace tw::onnx
