#include "driver/network.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/conventions.h"
#include "driver/model.h"
#include "graph/graph.h"
#include "import/import.h"
#include "import/pin_inputs.h"
#include "ops/composer.h"
#include "ops/family.h"
#include "ops/ops.h"
#include "runtime/thread_count.h"
#include "support/check.h"
#include "support/strided.h"
#include "support/text.h"

namespace tw {
namespace {

ValueId id_of(const Graph& graph, Network::Edge edge) {
  if (edge.graph != &graph) throw InvalidModel("a tensor belongs to another graph");
  return edge.id;
}

bool is_elementwise(const Op& op) {
  static const std::vector<Op> family = elementwise_ops();
  return std::ranges::count(family, op.name, &Op::name) > 0;
}

/// Puts axes of size 1 in front of the operands that have fewer than the others.
void match_ranks(Graph& graph, std::vector<ValueId>& operands) {
  int rank = 0;
  for (const ValueId operand : operands) rank = std::max(rank, graph[operand].rank());
  for (ValueId& operand : operands) {
    Shape shape = graph[operand].shape;
    if (shape.empty() || std::ssize(shape) == rank) continue;
    shape.insert(shape.begin(), rank - shape.size(), 1);
    operand = graph.add(find_op("reshape"), {operand}, {{"shape", shape}})[0];
  }
}

/// Throws what adding the elementwise operator would, before `match_ranks` has changed the graph.
void rehearse(const Graph& graph, const OpRef& op, std::vector<ValueId> operands,
              const Attrs& attrs) {
  Graph scratch;
  for (ValueId& operand : operands) operand = scratch.add_input("", graph[operand]);
  match_ranks(scratch, operands);
  scratch.add(op, std::move(operands), attrs);
}

Expr input_size(const Graph& graph, const Shape& earlier, const Expr& size) {
  if (as_integer(size)) return cast(DType::Int64, size);
  if (size->kind != Kind::Var || !size->nonnegative || size->extent.defined()) {
    throw InvalidModel("the size " + to_string(size) +
                       " of an input is neither a number nor a name");
  }
  Shape known = earlier;
  for (const ValueId input : graph.inputs()) {
    known.insert(known.end(), graph[input].shape.begin(), graph[input].shape.end());
  }
  const auto found = std::ranges::find_if(known, [&](const Expr& other) {
    return other->kind == Kind::Var && other->name == size->name;
  });
  return found == known.end() ? size : *found;
}

}  // namespace

const Graph& graph_of(const Network& network) { return *network.graph_; }

const SourceFiles& source_files_of(const Network& network) { return *network.source_files_; }

Network network_of(Graph graph, const SourceFiles& files) {
  Network network;
  *network.graph_ = std::move(graph);
  *network.source_files_ = files;
  return network;
}

Network copy_of(const Network& network) {
  return network_of(graph_of(network), source_files_of(network));
}

Network::Network()
    : graph_(std::make_shared<Graph>()), source_files_(std::make_shared<SourceFiles>()) {}

Network::Edge Network::input(std::string name, Shape shape, DType dtype) {
  if (std::ranges::any_of(graph_->inputs(),
                          [&](ValueId id) { return (*graph_)[id].name == name; })) {
    throw InvalidModel("there are two inputs named " + quote(name));
  }
  TensorType type{dtype};
  for (const Expr& size : shape) type.shape.push_back(input_size(*graph_, type.shape, size));
  return {graph_->add_input(std::move(name), std::move(type)), graph_.get()};
}

Network::Edge Network::constant(const Array& array) {
  return {graph_->add_constant(clone(array)), graph_.get()};
}

void Network::output(std::string name, Edge edge) {
  if (std::ranges::count(graph_->outputs(), name, &GraphOutput::name) > 0) {
    throw InvalidModel("there are two outputs named " + quote(name));
  }
  graph_->add_output(std::move(name), id_of(*graph_, edge));
}

std::vector<Network::Edge> Network::apply(std::string_view op, const std::vector<Edge>& inputs,
                                          Attrs attrs) {
  return apply(find_op(op), inputs, std::move(attrs));
}

std::vector<Network::Edge> Network::apply(const OpRef& op, const std::vector<Edge>& inputs,
                                          Attrs attrs) {
  const auto add = [&] {
    std::vector<ValueId> operands;
    for (const Edge input : inputs) operands.push_back(id_of(*graph_, input));
    attrs = spelled_out(*op, operands.empty() ? Shape() : (*graph_)[operands[0]].shape, attrs);
    if (is_elementwise(*op)) {
      rehearse(*graph_, op, operands, attrs);
      match_ranks(*graph_, operands);
    }
    const std::string name = fmt::format("{}_{}", op->name, graph_->nodes().size());
    return graph_->add(op, std::move(operands), std::move(attrs), {name});
  };
  std::vector<Edge> results;
  for (const ValueId id : with_context([&] { return printable(op->name); }, add)) {
    results.push_back({id, graph_.get()});
  }
  return results;
}

DType Network::dtype(Edge edge) const { return (*graph_)[id_of(*graph_, edge)].dtype; }
const Shape& Network::shape(Edge edge) const { return (*graph_)[id_of(*graph_, edge)].shape; }

std::string to_string(const Network& network) { return to_string(graph_of(network)); }

Network import_model(const std::string& path, const ImportOptions& options) {
  const Reading reading;
  const SourceFiles& files = reading.files();
  return network_of(files.while_unchanged([&] { return import_file(path, options); }), files);
}

Network import_model(std::span<const std::byte> model, const ImportOptions& options) {
  return network_of(import_bytes(model, options), {});
}

Model compile(const Network& network, const CompileOptions& options) {
  runtime::thread_count(options.threads);
  if (graph_of(network).outputs().empty()) throw InvalidModel("the graph has no outputs");
  const auto build = [&] { return compile_graph(pin_inputs(graph_of(network), options), options); };
  return make_model(compile_from(source_files_of(network), build), options.threads);
}

}  // namespace tw
