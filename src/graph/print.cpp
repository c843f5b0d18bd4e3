// A graph as text, and as a drawing for Graphviz.
#include <fmt/format.h>

#include "graph/graph.h"
#include "graph/structure.h"

namespace tw {
namespace {

constexpr int max_printed_elements = 8;

std::string declaration(const Graph& graph, ValueId value) {
  return fmt::format("%{}: {}", value, to_string(static_cast<const TensorType&>(graph[value])));
}

/// Constants are shown where they are used, since they have no node.
std::string operand(const Graph& graph, ValueId id) {
  const Value& value = graph[id];
  if (!value.constant) return fmt::format("%{}", id);
  const std::string type = to_string(static_cast<const TensorType&>(value));
  if (value.constant->size() > max_printed_elements) return "constant " + type;
  const Exprs elements = elements_of(*value.constant);
  return value.rank() == 0 ? to_string(elements[0]) : type + " " + attr_to_string(elements);
}

void print_graph(const Graph& graph, const std::string& indent, std::string& text);

void print_node(const Graph& graph, const Node& node, const std::string& indent,
                std::string& text) {
  std::vector<std::string> results;
  std::vector<std::string> arguments;
  std::vector<std::string> sources;
  for (const ValueId output : node.outputs) results.push_back(declaration(graph, output));
  for (const ValueId input : node.inputs) arguments.push_back(operand(graph, input));
  for (const auto& [name, value] : node.attrs)
    arguments.push_back(name + "=" + attr_to_string(value));
  for (const std::string& source : node.sources) sources.push_back(fmt::format("{:?}", source));
  text += fmt::format("{}{}{}{}({}){}{}\n", indent, fmt::join(results, ", "),
                      results.empty() ? "" : " = ", node.op->name, fmt::join(arguments, ", "),
                      sources.empty() ? "" : "  # ", fmt::join(sources, ", "));
  for (const Graph& inner : node.inner_graphs) {
    text += indent + "{\n";
    print_graph(inner, indent + "  ", text);
    text += indent + "}\n";
  }
}

void print_graph(const Graph& graph, const std::string& indent, std::string& text) {
  for (const ValueId input : graph.inputs()) {
    text +=
        fmt::format("{}{} = input {:?}\n", indent, declaration(graph, input), graph[input].name);
  }
  for (const Node& node : graph.nodes()) print_node(graph, node, indent, text);
  for (const GraphOutput& output : graph.outputs()) {
    text += fmt::format("{}output {:?} = {}\n", indent, output.name, operand(graph, output.value));
  }
}

std::string dot_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    if (c == '\n') {
      quoted += "\\n";
    } else {
      quoted += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return quoted + "\"";
}

void draw_edge(const Graph& graph, ValueId id, const std::string& to, std::string& text) {
  const Value& value = graph[id];
  if (value.constant) return;
  const std::string from = value.producer == no_node ? fmt::format("input{}", id)
                                                     : fmt::format("node{}", value.producer);
  text += fmt::format("  {} -> {} [label={}];\n", from, to,
                      dot_string(to_string(static_cast<const TensorType&>(value))));
}

}  // namespace

std::string to_string(const TensorType& type) {
  return std::string(dtype_name(type.dtype)) + attr_to_string(type.shape);
}

std::string to_string(const Graph& graph) {
  std::string text;
  print_graph(graph, "", text);
  return text;
}

std::string to_dot(const Graph& graph) {
  std::string text = "digraph model {\n  node [shape=box];\n";
  for (const ValueId input : graph.inputs()) {
    text +=
        fmt::format("  input{} [shape=ellipse, label={}];\n", input, dot_string(graph[input].name));
  }
  for (std::size_t i = 0; i < graph.nodes().size(); ++i) {
    const Node& node = graph.nodes()[i];
    if (node.inputs.empty() && node.outputs.empty()) continue;
    std::string label = node.op->name;
    for (const std::string& source : node.sources) label += "\n" + source;
    const std::string name = fmt::format("node{}", i);
    text += fmt::format("  {} [label={}];\n", name, dot_string(label));
    for (const ValueId input : node.inputs) draw_edge(graph, input, name, text);
  }
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    const GraphOutput& output = graph.outputs()[i];
    const std::string name = fmt::format("output{}", i);
    text += fmt::format("  {} [shape=ellipse, label={}];\n", name, dot_string(output.name));
    draw_edge(graph, output.value, name, text);
  }
  return text + "}\n";
}

}  // namespace tw
