#include "import/pin_inputs.h"

#include <map>

#include "import/inputs.h"
#include "import/pair_state.h"
#include "ir/simplify.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// Builds a graph again, with other sizes and with some of its inputs and constants replaced.
class Rebuilder {
 public:
  /// A library has accepted its inner graph node by node, so that one must be `verbatim`.
  Rebuilder(const Graph& old, ExprMap<Expr> sizes, bool verbatim = false)
      : old_(old), sizes_(std::move(sizes)), verbatim_(verbatim) {}

  Graph run(const std::map<ValueId, Array>& constants) {
    for (const auto& [value, array] : constants) {
      values_[value] = graph_.add_constant(array, old_[value].name);
    }
    for (const ValueId input : old_.inputs()) {
      if (!values_.contains(input))
        values_[input] = graph_.add_input(old_[input].name, type(input));
    }
    for (const Node& node : old_.nodes()) add(node);
    for (const GraphOutput& output : old_.outputs())
      graph_.add_output(output.name, value(output.value));
    for (const StateTensor& state : old_.state()) graph_.add_state(state);
    return std::move(graph_);
  }

 private:
  Exprs pinned(Exprs formulas) const {
    for (Expr& formula : formulas) formula = substitute(formula, sizes_);
    return simplify(formulas);
  }

  TensorType type(ValueId id) const { return {old_[id].dtype, pinned(old_[id].shape)}; }

  ValueId value(ValueId id) {
    if (!values_.contains(id)) values_[id] = graph_.add_constant(*old_[id].constant, old_[id].name);
    return values_[id];
  }

  void add(Node node) {
    for (ValueId& input : node.inputs) input = value(input);
    for (auto& [name, attr] : node.attrs) {
      if (auto* formulas = std::get_if<Exprs>(&attr)) *formulas = pinned(*formulas);
    }
    if (node.is("check")) {
      return graph_.require({node.attrs.exprs("condition")[0], node.attrs.text("message"),
                             node.attrs.exprs("values")},
                            node.sources);
    }
    if (node.is("name_sizes") && as_integers(node.attrs.exprs("formulas"))) {
      const Exprs& symbols = node.attrs.exprs("symbols");
      for (std::size_t i = 0; i < symbols.size(); ++i)
        sizes_[symbols[i]] = node.attrs.exprs("formulas")[i];
      return;
    }
    for (Graph& inner : node.inner_graphs)
      inner = Rebuilder(inner, sizes_, node.is("region")).run({});
    std::vector<TensorType> types;
    for (const ValueId output : node.outputs) types.push_back(type(output));
    const std::vector<ValueId> results =
        node.op->define && !node.is("sizes") && !verbatim_
            ? graph_.add(node.op, node.inputs, node.attrs, node.sources)
            : graph_.append(node, types);
    for (std::size_t i = 0; i < results.size(); ++i) {
      values_[node.outputs[i]] = results[i];
      graph_.set_name(results[i], old_[node.outputs[i]].name);
    }
  }

  const Graph& old_;
  ExprMap<Expr> sizes_;
  bool verbatim_;
  Graph graph_;
  std::map<ValueId, ValueId> values_;
};

}  // namespace

Graph pin_inputs(const Graph& graph, const ImportOptions& options) {
  refuse_signature(options);
  if (options.shapes.empty() && options.dims.empty() && options.constants.empty())
    return pair_state(graph, options);
  std::vector<DeclaredInput> inputs;
  for (const ValueId input : graph.inputs()) {
    std::vector<Dim> shape;
    for (const Expr& size : graph[input].shape) {
      shape.push_back(as_integer(size) ? Dim(*as_integer(size)) : Dim(size->name));
    }
    inputs.push_back({graph[input].name, graph[input].dtype, shape});
  }
  std::map<std::string, Array> weights;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (graph[id].constant && !graph[id].name.empty())
      weights[graph[id].name] = *graph[id].constant;
  }
  Composer composer;
  const std::map<std::string, Term> terms = declare_inputs(composer, inputs, weights, options);

  ExprMap<Expr> sizes;
  std::map<ValueId, Array> constants;
  for (const ValueId input : graph.inputs()) {
    const Value& given = terms.at(graph[input].name).value();
    if (given.constant) constants[input] = *given.constant;
    for (int axis = 0; axis < given.rank(); ++axis) {
      const Expr& size = graph[input].shape[axis];
      if (!as_integer(size) && as_integer(given.shape[axis])) sizes[size] = given.shape[axis];
    }
  }
  for (const auto& [name, array] : options.constants) {
    // What was computed from a constant when the graph was made cannot follow it any more.
    if (!weights.contains(name)) continue;
    throw Unsupported("to replace the constant " + quote(name) + ", give it to import_model");
  }
  return pair_state(Rebuilder(graph, sizes).run(constants), options);
}

}  // namespace tw
