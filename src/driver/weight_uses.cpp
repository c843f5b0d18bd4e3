#include "driver/weight_uses.h"

#include <algorithm>

namespace tw {
namespace {

/// By value: the address of the constant that it is made from, or null. Of several, the first.
using Origins = std::vector<const void*>;

struct Survey {
  std::map<const Graph*, Origins> origins;
  std::map<const void*, std::set<const Graph*>> readers;
  std::set<const void*> tables;

  void walk(const Graph& graph, const Origins& inputs) {
    Origins& own = origins[&graph] = Origins(graph.value_count());
    for (ValueId id = 0; id < graph.value_count(); ++id) {
      if (graph[id].constant) own[id] = graph[id].constant->data();
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) own[graph.inputs()[i]] = inputs[i];
    for (const Node& node : graph.nodes()) {
      Origins operands;
      for (const ValueId value : node.inputs) operands.push_back(own[value]);
      for (const Graph& inner : node.inner_graphs) walk(inner, operands);
      if (!node.inner_graphs.empty() || operands.empty()) continue;
      if (std::ranges::count(operands, nullptr) == 0) {
        for (const ValueId value : node.outputs) own[value] = operands[0];
        continue;
      }
      for (const void* operand : operands) readers[operand].insert(&graph);
      if (node.op->name.starts_with("gather")) tables.insert(operands[0]);
    }
  }
};

}  // namespace

std::map<const Graph*, WeightUses> find_weight_uses(const Graph& graph) {
  Survey survey;
  survey.walk(graph, {});
  std::map<const Graph*, WeightUses> all;
  for (const auto& [each, origins] : survey.origins) {
    WeightUses& uses = all[each];
    for (ValueId id = 0; id < each->value_count(); ++id) {
      if (origins[id] == nullptr) continue;
      if (survey.readers[origins[id]].size() > 1) uses.shared.insert(id);
      if (survey.tables.contains(origins[id])) uses.tables.insert(id);
    }
  }
  return all;
}

}  // namespace tw
