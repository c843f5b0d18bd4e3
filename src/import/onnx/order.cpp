#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "import/onnx/proto.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::onnx {
namespace {

constexpr int no_producer = -1;

Names names_read(const NodeProto& node) {
  Names names = node.inputs;
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    names.insert(names.end(), attribute.graph->captures.begin(), attribute.graph->captures.end());
  }
  return names;
}

std::unordered_map<std::string_view, int> find_producers(const GraphProto& graph) {
  std::unordered_map<std::string_view, int> producers{{"", no_producer}};
  for (const ValueInfo& input : graph.inputs) producers[input.name] = no_producer;
  for (const TensorProto& tensor : graph.initializers) producers[tensor.name] = no_producer;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string_view output : graph.nodes[i].outputs) {
      if (producers.try_emplace(output, i).second || output.empty()) continue;
      throw InvalidModel(fmt::format("node {} defines {}, which is already defined",
                                     quote(graph.nodes[i].name), quote(output)));
    }
  }
  return producers;
}

/// Whether it is a `Constant` of a type that is not supported, such as a list of labels.
bool is_unsupported_constant(const NodeProto& node) {
  return node.qualified_type() == "Constant" && node.outputs.size() == 1 &&
         std::ranges::any_of(node.attributes, [](const AttributeProto& attribute) {
           return attribute.name.starts_with("value_string") ||
                  (attribute.tensor && !attribute.tensor->array);
         });
}

void drop_unread_constants(GraphProto& graph) {
  if (std::ranges::none_of(graph.nodes, is_unsupported_constant)) return;
  std::set<std::string_view> read(graph.outputs.begin(), graph.outputs.end());
  for (const NodeProto& node : graph.nodes) {
    for (const std::string_view name : names_read(node)) read.insert(name);
  }
  std::erase_if(graph.nodes, [&](const NodeProto& node) {
    return is_unsupported_constant(node) && !read.contains(node.outputs[0]);
  });
}

}  // namespace

void sort_nodes(GraphProto& graph) {
  drop_unread_constants(graph);
  const auto producers = find_producers(graph);
  std::set<std::string_view> captures;
  const auto producer_of = [&](std::string_view name) {
    const auto found = producers.find(name);
    if (found != producers.end()) return found->second;
    captures.insert(name);
    return no_producer;
  };

  // A depth-first search from each node in turn keeps the order of a file that is already sorted.
  enum class State : std::uint8_t { New, Open, Done };
  std::vector<State> states(graph.nodes.size(), State::New);
  std::vector<NodeProto> sorted;
  std::vector<std::pair<int, Names>> path;
  const auto open = [&](int node) {
    states[node] = State::Open;
    path.emplace_back(node, names_read(graph.nodes[node]));
  };
  for (int root = 0; root < std::ssize(graph.nodes); ++root) {
    if (states[root] == State::New) open(root);
    while (!path.empty()) {
      auto& [node, unread] = path.back();
      if (unread.empty()) {
        states[node] = State::Done;
        sorted.push_back(std::move(graph.nodes[node]));
        path.pop_back();
        continue;
      }
      const std::string_view name = unread.back();
      unread.pop_back();
      const int next = producer_of(name);
      if (next == no_producer || states[next] == State::Done) continue;
      if (states[next] == State::Open) {
        throw InvalidModel(
            fmt::format("the graph has a cycle: node {} reads {} from node {}, which depends on it",
                        quote(graph.nodes[node].name), quote(name), quote(graph.nodes[next].name)));
      }
      open(next);
    }
  }
  for (const std::string_view output : graph.outputs) producer_of(output);
  graph.nodes = std::move(sorted);
  graph.captures.assign(captures.begin(), captures.end());
}

}  // namespace tw::onnx
