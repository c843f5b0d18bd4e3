#include "passes/rewriter.h"

#include <algorithm>

#include "graph/structure.h"
#include "ops/ops.h"
#include "te/definition.h"

namespace tw {
namespace {

constexpr ValueId unmapped = -1;

}  // namespace

Rewriter::Rewriter(const Graph& old) : old(old), map_(old.value_count(), unmapped) {
  for (const ValueId input : old.inputs())
    map_[input] = graph.add_input(old[input].name, old[input]);
  for (const StateTensor& state : old.state()) graph.add_state(state);
}

ValueId Rewriter::operator[](ValueId value) {
  if (map_[value] == unmapped)
    map_[value] = graph.add_constant(old[value].constant.value(), old[value].name);
  return map_[value];
}

std::vector<ValueId> Rewriter::operands(const Node& node) {
  std::vector<ValueId> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) inputs.push_back((*this)[input]);
  return inputs;
}

void Rewriter::set(ValueId value, ValueId replacement) {
  map_[value] = replacement;
  if (graph[replacement].name.empty() && graph[replacement].producer != no_node) {
    graph.set_name(replacement, old[value].name);
  }
}

void Rewriter::also_stand_for(const Node& node) {
  for (const std::string& source : node.sources) {
    if (std::ranges::count(sources_, source) == 0) sources_.push_back(source);
  }
}

ValueId Rewriter::add(std::string_view op, std::vector<ValueId> inputs, Attrs attrs) {
  return add(find_op(op), std::move(inputs), std::move(attrs))[0];
}

std::vector<ValueId> Rewriter::add(const OpRef& op, std::vector<ValueId> inputs, Attrs attrs) {
  return graph.add(op, std::move(inputs), std::move(attrs), sources_);
}

ValueId Rewriter::reshape(ValueId value, const Shape& shape) {
  if (same(graph[value].shape, shape)) return value;
  if (const Node* earlier = made_by(graph, value, "reshape")) value = earlier->inputs[0];
  return same(graph[value].shape, shape) ? value : add("reshape", {value}, {{"shape", shape}});
}

ValueId Rewriter::cast(DType type, ValueId value) {
  return add("cast", {value}, {{"dtype", type}});
}

ValueId Rewriter::transpose_like(const Node& transpose, ValueId value) {
  return graph[value].rank() == 0 ? value : add(transpose.op, {value}, transpose.attrs)[0];
}

void Rewriter::copy(const Node& node, std::vector<ValueId> inputs) {
  Node copied = node;
  copied.inputs = std::move(inputs);
  std::vector<TensorType> types;
  for (const ValueId output : node.outputs) types.push_back(old[output]);
  const std::vector<ValueId> outputs = graph.append(std::move(copied), types);
  for (std::size_t i = 0; i < outputs.size(); ++i) set(node.outputs[i], outputs[i]);
}

Graph Rewriter::finish() {
  for (const GraphOutput& output : old.outputs())
    graph.add_output(output.name, (*this)[output.value]);
  return std::move(graph);
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  Rewriter r(graph);
  for (const Node& node : graph.nodes()) {
    r.work_on(node);
    const bool is_plain = node.op->define && node.outputs.size() == 1;
    if (const auto value = is_plain ? rule(r, node) : std::nullopt) {
      r.set(node.outputs[0], *value);
    } else {
      r.copy(node, r.operands(node));
    }
  }
  return r.finish();
}

Graph map_inner_graphs(const Graph& graph, const std::function<Graph(const Graph&)>& pass) {
  Rewriter r(graph);
  for (Node node : graph.nodes()) {
    if (node.is("if") || node.is("loop")) {
      for (Graph& inner : node.inner_graphs) inner = pass(inner);
    }
    r.copy(node, r.operands(node));
  }
  return r.finish();
}

const Node* made_by(const Graph& graph, ValueId value, std::string_view op) {
  const Node* node = graph.producer(value);
  return node != nullptr && node->is(op) ? node : nullptr;
}

std::optional<double> scalar_value(const Graph& graph, ValueId value) {
  const std::optional<Array>& array = graph[value].constant;
  return array && array->size() == 1 ? as_number(elements_of(*array)[0]) : std::nullopt;
}

bool has_one_use(const Graph& graph, ValueId value) {
  return graph[value].users.size() == 1 && !graph.is_output(value);
}

bool is_convolution(const Node& node) {
  return node.is("conv1d") || node.is("conv2d") || node.is("conv3d") ||
         node.is("quantized_conv1d") || node.is("quantized_conv2d") || node.is("quantized_conv3d");
}

std::vector<Tensor> define_alone(const Graph& graph, const Node& node) {
  std::vector<Tensor> operands;
  for (const ValueId input : node.inputs)
    operands.push_back(te::placeholder(graph[input].shape, graph[input].dtype));
  return define(node, std::move(operands));
}

bool may_fail(const Graph& graph, const Node& node) {
  bool found = false;
  for (const Tensor& stage : te::stages_of(define_alone(graph, node))) {
    visit_exprs(te::as_statement(*stage->definition),
                [&](const Expr& expr) { found = found || expr->kind == Kind::Require; });
  }
  return found;
}

}  // namespace tw
