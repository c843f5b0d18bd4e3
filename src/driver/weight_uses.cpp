#include "driver/weight_uses.h"

#include <algorithm>
#include <numeric>

#include "graph/decode.h"
#include "graph/structure.h"
#include "ir/simplify.h"
#include "passes/passes.h"
#include "strategy/implement.h"

namespace tw {
namespace {

/// A second copy of fewer weights is worth its speed.
constexpr std::int64_t min_weights_to_share = 1 << 14;

std::int64_t elements(const Value& value) { return as_integer(product(value.shape)).value_or(0); }

/// What a known value is made from, by address. All are null for any other value.
struct Origin {
  const void* constant = nullptr;  ///< Of several, the first.
  const void* exact = nullptr;     ///< The earliest value that can be had back from it.
  const void* source = nullptr;    ///< The earliest of which it is only a view.
  std::size_t order = 0;           ///< A hash of that view.
};

/// The copies of one source that its readers would need.
struct Copies {
  std::int64_t source_elements = 0;
  std::map<std::pair<std::size_t, std::string>, std::int64_t> elements;  ///< By order and packing.
  std::map<const void*, std::int64_t> tables;  ///< By `exact`. Any copy of that serves them.
  std::set<const void*> exact;
  bool has_product = false;
  bool must_fold = false;  ///< Whether a run would be much slower if it had to make the views.

  bool are_too_many() const {
    Ints sizes;
    for (const auto& [key, count] : elements) sizes.push_back(count);
    for (const auto& [table, count] : tables) {
      if (!exact.contains(table)) sizes.push_back(count);
    }
    return has_product && !must_fold && source_elements >= min_weights_to_share &&
           sizes.size() > 1 && 4 * std::reduce(sizes.begin(), sizes.end()) > 5 * source_elements;
  }
};

bool is_view(const Graph& graph, const Node& node) {
  return node.pattern == Pattern::View || is_reversible(graph, node) || node.is("pad") ||
         node.op == decode_op();
}

struct Survey {
  Optimize optimize;
  std::set<const void*> plain;  ///< The sources that are stored as they are.
  std::map<const Graph*, KnownValues> all;
  std::map<const Graph*, std::vector<Origin>> origins;
  std::map<const void*, std::set<const Graph*>> readers;
  std::map<const void*, Copies> copies;

  /// An inner graph has a `holder`, which is a node of the graph `outer`.
  void walk(const Graph& graph, const Graph* outer = nullptr, const Node* holder = nullptr) {
    std::vector<Origin>& own = origins[&graph] = std::vector<Origin>(graph.value_count());
    for (ValueId id = 0; id < graph.value_count(); ++id) {
      if (graph[id].constant) own[id] = new_source(graph[id], graph[id].constant->data());
    }
    std::vector<bool> inputs(holder != nullptr ? holder->inputs.size() : 0);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!is_passed_whole(*holder, i)) continue;
      own[graph.inputs()[i]] = origins[outer][holder->inputs[i]];
      inputs[i] = all[outer].foldable[holder->inputs[i]];
    }
    std::vector<bool>& known = all[&graph].foldable =
        find_foldable(graph, inputs, holder != nullptr);
    for (const Node& node : graph.nodes()) {
      for (const Graph& inner : node.inner_graphs) walk(inner, &graph, &node);
      if (!node.inner_graphs.empty()) keep_views(graph, node);
      if (!node.inner_graphs.empty() || node.inputs.empty() || node.outputs.empty()) continue;
      if (std::ranges::any_of(node.inputs, [&](ValueId value) { return !known[value]; }) ||
          (is_view(graph, node) && plain.contains(own[node.inputs[0]].source))) {
        for (const ValueId value : node.outputs) known[value] = false;
      }
      if (!known[node.outputs[0]]) {
        note_reader(graph, node);
        continue;
      }
      for (const ValueId value : node.outputs) own[value] = origin_of(graph, node, value);
    }
  }

  /// For a node that cannot compute views as it reads them, or that is itself folded.
  void keep_views(const Graph& graph, const Node& node) {
    for (const ValueId value : node.inputs) {
      const Origin& origin = origins[&graph][value];
      const bool is_made = origin.order != 0 || graph.producer(value) != nullptr;
      if (node.is("region") || (is_made && origin.source != &graph[value]))
        copies[origin.source].must_fold = true;
    }
  }

  Origin new_source(const Value& value, const void* address) {
    copies[address].source_elements = elements(value);
    return {address, address, address};
  }

  Origin origin_of(const Graph& graph, const Node& node, ValueId value) {
    Origin origin = origins[&graph][node.inputs[0]];
    if (!is_view(graph, node)) {
      keep_views(graph, node);
      const void* constant = origin.constant;
      origin = new_source(graph[value], &graph[value]);
      origin.constant = constant;
    } else if (const auto encoded = as_encoded(graph, value)) {
      // Until they are packed, fields of a few bits take a byte each.
      copies[origin.source].must_fold |= encoded->encoding->fields[0].bits < 8;
    } else if (!node.is("reshape")) {
      std::string text = std::to_string(origin.order) + node.op->name;
      for (const auto& [name, attr] : node.attrs) text += attr_to_string(attr);
      origin.order = std::hash<std::string>()(text);
      if (!is_reversible(graph, node)) origin.exact = &graph[value];
    }
    return origin;
  }

  void note_reader(const Graph& graph, const Node& node) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Value& value = graph[node.inputs[i]];
      const Origin& origin = origins[&graph][node.inputs[i]];
      if (origin.constant == nullptr) continue;
      readers[origin.constant].insert(&graph);
      Copies& own = copies[origin.source];
      if (i == 0 && node.op->name.starts_with("gather")) {
        own.tables[origin.exact] = elements(value);
        continue;
      }
      const bool packs = i == 1 && is_contraction(node);
      own.elements[{origin.order, packs ? to_string(value.shape) : ""}] = elements(value);
      own.exact.insert(origin.exact);
      own.has_product |= packs;
      // Only a product of floats is about as fast when it has to pack in each run.
      own.must_fold |= packs && !node.is("matmul") && optimize == Optimize::Speed;
    }
  }
};

}  // namespace

bool is_reversible(const Graph& graph, const Node& node) {
  return node.is("transpose") || node.is("reshape") || shift_of(graph, node);
}

std::map<const Graph*, KnownValues> find_known_values(const Graph& graph, Optimize optimize) {
  Survey survey{optimize};
  survey.walk(graph);
  std::set<const void*> plain;
  for (const auto& [source, copies] : survey.copies) {
    if (copies.are_too_many()) plain.insert(source);
  }
  if (!plain.empty()) {
    survey = {optimize, plain};
    survey.walk(graph);
  }

  for (const auto& [each, origins] : survey.origins) {
    WeightUses& uses = survey.all[each].uses;
    for (ValueId id = 0; id < each->value_count(); ++id) {
      const Origin& origin = origins[id];
      if (origin.constant == nullptr) continue;
      if (survey.readers[origin.constant].size() > 1) uses.shared.insert(id);
      if (plain.contains(origin.source)) uses.plain.insert(id);
      if (survey.copies[origin.source].tables.contains(origin.exact) && (*each)[id].rank() == 2 &&
          elements((*each)[id]) > min_encoded_elements) {
        uses.tables.insert(id);
      }
    }
  }
  return std::move(survey.all);
}

}  // namespace tw
