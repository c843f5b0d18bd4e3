// Walks a model's nodes in order. Functions, and branches whose condition is known, are inlined.
#include "import/onnx/importer.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "graph/absent_inputs.h"
#include "import/inputs.h"
#include "import/onnx/operators.h"
#include "import/onnx/opsets.h"
#include "import/onnx/survey.h"
#include "import/pair_state.h"
#include "support/check.h"
#include "support/text.h"

namespace tw::onnx {
namespace {

/// Loops and branches are converted more than once. This bounds how often, over the whole model.
constexpr std::int64_t max_conversions_per_node = 32;
constexpr std::int64_t spare_conversions = 20'000;
constexpr int max_scope_depth = 200;

/// The names of one use of a graph.
struct Scope {
  const GraphProto* graph = nullptr;
  std::shared_ptr<const Scope> parent;  ///< Null for the model and for a function.
  const Opsets* opsets = nullptr;
  Attributes arguments;  ///< Those of the enclosing function.
  std::string prefix;    ///< Tells the nodes of one call of a function from those of another.
  int depth = 0;
  std::unordered_map<std::string_view, Term> values;
  std::unordered_map<std::string_view, const TensorProto*> unsupported;

  /// Undefined for an input that is left out.
  Term find(std::string_view name) const {
    if (name.empty()) return {};
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent.get()) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) {
        return found->second;
      }
      // An initializer of a type that is not supported has no value, and is refused only here.
      if (const auto found = scope->unsupported.find(name); found != scope->unsupported.end()) {
        found->second->elements();
      }
    }
    throw InvalidModel(
        fmt::format("{} is not defined by any node, input or initializer", quote(name)));
  }

  Terms outputs() const {
    Terms terms;
    for (const std::string_view name : graph->outputs) {
      terms.push_back(find(name));
      if (!terms.back().defined()) throw InvalidModel("an output of a graph has no value");
    }
    return terms;
  }
};

using ScopeRef = std::shared_ptr<Scope>;

/// Converts a node, or, if its body has been inlined as `callee`, takes the results from there.
struct Step {
  const NodeProto* node;
  ScopeRef scope;
  ScopeRef callee;

  std::string name() const { return scope->prefix + std::string(node->name); }
};

/// What remains to be done for the outputs of `scope`. The last step comes first.
struct Task {
  ScopeRef scope;
  std::vector<Step> steps;

  explicit Task(ScopeRef root) : scope(std::move(root)) { add_nodes(scope); }

  void inline_call(const Step& call, const ScopeRef& callee) {
    steps.push_back({call.node, call.scope, callee});
    add_nodes(callee);
  }

  void add_nodes(const ScopeRef& of) {
    const std::vector<NodeProto>& nodes = of->graph->nodes;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) steps.push_back({&*node, of});
  }
};

bool have_same_ranks(const Graph& a, const Graph& b) {
  if (a.outputs().size() != b.outputs().size()) {
    throw InvalidModel("the branches have different numbers of outputs");
  }
  return std::ranges::equal(a.outputs(), b.outputs(), [&](const auto& x, const auto& y) {
    if (a[x.value].dtype != b[y.value].dtype)
      throw InvalidModel("the branches give different types");
    return a[x.value].rank() == b[y.value].rank();
  });
}

class Importer {
 public:
  Importer(const ModelProto& model, const CustomOperators& custom, Composer& composer)
      : model_(model),
        custom_(custom),
        composer_(composer),
        conversions_left_(survey(model, custom) * max_conversions_per_node + spare_conversions) {}

  /// Declares the inputs that are not `given`. `initial` gets the file's values for the state.
  auto run(const ImportOptions& options, const std::map<std::string, Term>& given,
           std::map<std::string, Array>& initial) {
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
    const std::map<std::string, Term> terms = declare_inputs(composer_, inputs, weights, options);
    scope->values.insert(given.begin(), given.end());
    scope->values.insert(terms.begin(), terms.end());

    const Terms results = finish(Task(scope));
    std::vector<std::pair<std::string, Term>> outputs;
    for (std::size_t i = 0; i < results.size(); ++i)
      outputs.emplace_back(graph.outputs[i], results[i]);
    return outputs;
  }

 private:
  static DeclaredInput declaration(const ValueInfo& input) {
    return with_context(
        [&] { return "input " + quote(input.name); },
        [&]() -> DeclaredInput {
          if (!input.is_tensor)
            throw Unsupported("only tensors are supported, not sequences, maps or optionals");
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

  Terms finish(Task task) {
    while (!task.steps.empty()) {
      const Step step = std::move(task.steps.back());
      task.steps.pop_back();
      const auto context = [&] {
        return fmt::format("node {} ({}, opset {})", quote(step.name()),
                           printable(step.node->qualified_type()), opset_of(step));
      };
      if (auto outputs = with_context(context, [&] { return take(step, task); })) return *outputs;
    }
    return task.scope->outputs();
  }

  /// Gives the task's outputs if the step has finished all of it.
  std::optional<Terms> take(const Step& step, Task& task) {
    if (--conversions_left_ < 0) {
      throw Unsupported(
          "too many branches and loops have shapes that vary; fix the sizes of the inputs");
    }
    const NodeProto& node = *step.node;
    if (step.callee) {
      bind(step, step.callee->outputs());
      return std::nullopt;
    }
    Terms inputs;
    for (const std::string_view name : node.inputs) inputs.push_back(step.scope->find(name));
    const OpRef* custom = find_custom(custom_, node);
    if (const FunctionProto* function = model_.function(node); function && custom == nullptr) {
      task.inline_call(step, enter(*function, step, inputs));
      return std::nullopt;
    }

    composer_.set_source(step.name());
    Call call(composer_, opset_of(step), node, std::move(inputs), attributes_of(step));
    call.producer = model_.producer;
    call.is_state = [&](int position) { return state_.contains(node.inputs.at(position)); };
    call.run_subgraph = [&](const GraphProto& graph, const Terms& arguments) {
      Terms outputs = finish(Task(enter(graph, step, arguments)));
      composer_.set_source(step.name());
      return outputs;
    };
    if (custom != nullptr) {
      bind(step, apply_custom(*custom, call, node.inputs.size()));
    } else if (call.opset == 0) {
      throw InvalidModel("the model imports no opset for this operator; the file may be truncated");
    } else {
      check_opset(node, call.opset);
      const Operator* op = find_operator(node.qualified_type());
      ensure(op != nullptr, "an operator has changed since the survey");
      if (op->name == "If") return take_branch(call, step, task);
      bind(step, op->convert(call));
    }
    call.expect_all_read();
    return std::nullopt;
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

  std::optional<Terms> take_branch(Call& call, const Step& step, Task& task) {
    const Expr condition = call.read_one(call.input(0)) != 0;
    const GraphProto& if_true = call.graph("then_branch");
    const GraphProto& if_false = call.graph("else_branch");
    call.expect_all_read();
    const auto branch = [&](bool side) { return enter(side ? if_true : if_false, step, {}); };
    if (const bool holds = composer_.proves(condition); holds || composer_.proves(!condition)) {
      task.inline_call(step, branch(holds));
      return std::nullopt;
    }
    if (const auto results =
            choose(step, condition, [&](bool side) { return Task(branch(side)); })) {
      bind(step, *results);
      return std::nullopt;
    }
    // The branches differ in rank, so each gets its own copy of all that follows.
    auto outputs = choose(step, condition, [&](bool side) {
      Task rest = task;
      rest.inline_call(step, branch(side));
      return rest;
    });
    if (!outputs) composer_.refuse_unknown("the rank of an output", condition);
    return outputs;
  }

  /// The outputs of the side that the condition picks, or nothing if the sides differ in rank.
  /// Picking a side that is ill-typed becomes an error at run time.
  std::optional<Terms> choose(const Step& step, const Expr& condition,
                              const std::function<Task(bool)>& task_of) {
    std::vector<InnerGraph> branches;
    for (const bool side : {false, true}) {
      const Expr taken = side ? condition : !condition;
      try {
        branches.push_back(composer_.inner_graph(
            taken, [&] { return finish(task_of(side)); },
            branches.empty() ? std::vector<ValueId>() : branches[0].arguments));
      } catch (const InvalidModel& error) {
        composer_.require(
            !taken, fmt::format("the inputs select the {} branch, whose shapes do not fit: {}",
                                side ? "then" : "else", error.what()));
        return finish(task_of(!side));
      }
    }
    if (!have_same_ranks(branches[0].graph, branches[1].graph)) return std::nullopt;
    composer_.set_source(step.name());
    return composer_.branch(condition, std::move(branches[1]), std::move(branches[0]));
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

  static ScopeRef open_scope(const GraphProto& graph, const Step& step, const Terms& inputs) {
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
      scope->values[graph.inputs[i].name] = i < inputs.size() ? inputs[i] : Term();
    }
    return scope;
  }

  ScopeRef enter(const GraphProto& graph, const Step& step, const Terms& inputs) {
    ScopeRef scope = open_scope(graph, step, inputs);
    for (const TensorProto& tensor : graph.initializers) {
      if (scope->values[tensor.name].defined()) continue;
      if (const Array* array = tensor.initializer()) {
        scope->values[tensor.name] = composer_.constant(*array);
      } else {
        scope->values.erase(tensor.name);
        scope->unsupported[tensor.name] = &tensor;
      }
    }
    return scope;
  }

  static ScopeRef enter(const FunctionProto& function, const Step& step, const Terms& inputs) {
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

  void bind(const Step& step, const Terms& results) {
    const Names& names = step.node->outputs;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      if (i >= results.size() || !results[i].defined()) {
        throw InvalidModel(fmt::format("the operator has no output {}", i));
      }
      step.scope->values[names[i]] = results[i];
      composer_.name(results[i], step.scope->prefix + std::string(names[i]));
    }
  }

  const ModelProto& model_;
  const CustomOperators& custom_;
  Composer& composer_;
  std::set<std::string_view> state_;  ///< The names of the inputs that are state.
  std::int64_t conversions_left_;
};

}  // namespace

Graph import_model(const ModelSource& source, const ImportOptions& options) {
  const ModelProto model = parse_model(source);
  Composer composer;
  std::map<std::string, Array> initial;
  const auto outputs = Importer(model, options.operators, composer).run(options, {}, initial);
  return pair_state(composer.finish(outputs), options, initial);
}

std::map<std::string, Term> inline_model(const ModelProto& model, Composer& composer,
                                         const std::map<std::string, Term>& inputs,
                                         const ImportOptions& options) {
  std::map<std::string, Array> initial;
  const auto outputs = Importer(model, options.operators, composer).run(options, inputs, initial);
  return {outputs.begin(), outputs.end()};
}

}  // namespace tw::onnx
