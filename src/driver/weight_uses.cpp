#include "driver/weight_uses.h"

#include "graph/decode.h"
#include "graph/structure.h"
#include "passes/passes.h"

namespace tw {
namespace {

/// What a known value is made from. Both are null for any other value.
struct Origin {
  const void* constant = nullptr;  ///< By its address. Of several, the first.
  const void* exact = nullptr;     ///< The earliest value that can be had back from it.
};

struct Survey {
  std::map<const Graph*, KnownValues> all;
  std::map<const Graph*, std::vector<Origin>> origins;
  std::map<const void*, std::set<const Graph*>> readers;
  std::set<const void*> tables;

  /// An inner graph has a `holder`, which is a node of the graph `outer`.
  void walk(const Graph& graph, const Graph* outer = nullptr, const Node* holder = nullptr) {
    std::vector<Origin>& own = origins[&graph] = std::vector<Origin>(graph.value_count());
    for (ValueId id = 0; id < graph.value_count(); ++id) {
      if (graph[id].constant) own[id] = {graph[id].constant->data(), graph[id].constant->data()};
    }
    std::vector<bool> inputs(holder != nullptr ? holder->inputs.size() : 0);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!is_passed_whole(*holder, i)) continue;
      own[graph.inputs()[i]] = origins[outer][holder->inputs[i]];
      inputs[i] = all[outer].foldable[holder->inputs[i]];
    }
    const std::vector<bool>& known = all[&graph].foldable =
        find_foldable(graph, inputs, holder != nullptr);
    for (const Node& node : graph.nodes()) {
      for (const Graph& inner : node.inner_graphs) walk(inner, &graph, &node);
      std::vector<Origin> operands;
      for (const ValueId value : node.inputs) operands.push_back(own[value]);
      if (!node.inner_graphs.empty() || operands.empty() || node.outputs.empty()) continue;
      if (!known[node.outputs[0]]) {
        for (const Origin& operand : operands) readers[operand.constant].insert(&graph);
        if (node.op->name.starts_with("gather")) tables.insert(operands[0].exact);
        continue;
      }
      const bool is_exact = is_reversible(graph, node) || as_encoded(graph, node.outputs[0]);
      for (const ValueId value : node.outputs)
        own[value] = {operands[0].constant, is_exact ? operands[0].exact : &graph[value]};
    }
  }
};

}  // namespace

bool is_reversible(const Graph& graph, const Node& node) {
  return node.is("transpose") || node.is("reshape") || shift_of(graph, node);
}

std::map<const Graph*, KnownValues> find_known_values(const Graph& graph) {
  Survey survey;
  survey.walk(graph);
  for (const auto& [each, origins] : survey.origins) {
    WeightUses& uses = survey.all[each].uses;
    for (ValueId id = 0; id < each->value_count(); ++id) {
      const auto [constant, exact] = origins[id];
      if (constant == nullptr) continue;
      if (survey.readers[constant].size() > 1) uses.shared.insert(id);
      const Value& value = (*each)[id];
      if (survey.tables.contains(exact) && value.rank() == 2 &&
          as_integer(product(value.shape)) > min_encoded_elements) {
        uses.tables.insert(id);
      }
    }
  }
  return std::move(survey.all);
}

}  // namespace tw
