#include "driver/weight_uses.h"

#include <utility>

#include "graph/decode.h"
#include "passes/passes.h"

namespace tw {
namespace {

/// What a known value is made from. Both are null for any other value.
struct Origin {
  const void* constant = nullptr;  ///< By its address. Of several, the first.
  const void* exact = nullptr;     ///< The earliest value that can be had back from it.
};

/// Whether an inner graph gets the same value for its input `i` each time that it runs.
bool is_invariant(const Node& node, std::size_t i) {
  if (node.is("loop")) return std::cmp_greater_equal(i, node.attrs.integer("carried"));
  return !node.is("slices") || node.attrs.integers("cut")[i] == 0;
}

struct Survey {
  std::map<const Graph*, std::vector<Origin>> origins;
  std::map<const void*, std::set<const Graph*>> readers;
  std::set<const void*> tables;

  void walk(const Graph& graph, const std::vector<Origin>& inputs, bool is_inner) {
    std::vector<Origin>& own = origins[&graph] = std::vector<Origin>(graph.value_count());
    for (ValueId id = 0; id < graph.value_count(); ++id) {
      if (graph[id].constant) own[id] = {graph[id].constant->data(), graph[id].constant->data()};
    }
    std::vector<bool> known;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      own[graph.inputs()[i]] = inputs[i];
      known.push_back(inputs[i].constant != nullptr);
    }
    known = find_foldable(graph, known, is_inner);
    for (const Node& node : graph.nodes()) {
      std::vector<Origin> operands;
      for (const ValueId value : node.inputs)
        operands.push_back(is_invariant(node, operands.size()) ? own[value] : Origin());
      for (const Graph& inner : node.inner_graphs) walk(inner, operands, true);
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
  if (node.is("transpose") || node.is("reshape")) return true;
  const bool shifts = node.is("subtract") && graph[node.inputs[1]].constant &&
                      graph[node.inputs[1]].constant->size() == 1;
  if (!shifts && !node.is("cast")) return false;
  const Value& from = graph[node.inputs[0]];
  const Value& to = graph[node.outputs[0]];
  return is_integer(from.dtype) && is_integer(to.dtype) &&
         size_of(to.dtype) >= size_of(from.dtype) && same(from.shape, to.shape);
}

std::map<const Graph*, WeightUses> find_weight_uses(const Graph& graph) {
  Survey survey;
  survey.walk(graph, {}, false);
  std::map<const Graph*, WeightUses> all;
  for (const auto& [each, origins] : survey.origins) {
    WeightUses& uses = all[each];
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
  return all;
}

}  // namespace tw
