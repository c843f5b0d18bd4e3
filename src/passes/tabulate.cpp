// A byte has only 256 values, so any formula from one byte to another is a small table. This is
// what a quantized sigmoid, SiLU or GELU becomes.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "ops/family.h"
#include "passes/passes.h"
#include "passes/quantized.h"
#include "passes/rewriter.h"
#include "strategy/estimate.h"
#include "te/definition.h"

namespace tw {
namespace {

/// What looking up costs where that takes a tree of shuffles.
constexpr std::int64_t min_operations = 24;
constexpr std::size_t max_nodes = 64;

bool is_byte(const Value& value) { return is_integer(value.dtype) && size_of(value.dtype) == 1; }

/// Takes bytes, and a table in the order of their bits.
const OpRef& look_up_op() {
  static const OpRef op = std::make_shared<Op>(
      Op{"look_up", {}, [](OpCall& call) -> Tensors {
           const auto element = [&](const Indices& i) {
             return call.inputs[1](cast(DType::Int64, cast(DType::UInt8, call.inputs[0](i))));
           };
           return {te::compute(call.inputs[0].shape(), element, "look_up")};
         }});
  return op;
}

/// How a value follows from one tensor of bytes and from numbers.
struct Chain {
  ValueId bytes;
  std::map<NodeId, std::int64_t> costs;
};

class Tabulator {
 public:
  explicit Tabulator(const Graph& graph) : graph_(graph) {
    for (const Op& op : elementwise_ops()) formulas_.insert(op.name);
  }

  std::optional<ValueId> apply(Rewriter& r, const Node& node) {
    std::optional<Chain> chain = extend(node);
    if (!chain) return std::nullopt;
    const Value& result = graph_[node.outputs[0]];
    chains_[node.outputs[0]] = *chain;
    std::int64_t operations = 0;
    for (const auto& [id, cost] : chain->costs) operations += cost;
    if (!is_byte(result) || operations < min_operations) return std::nullopt;
    const ValueId table = tabulate(r, *chain);
    Node look_up{.op = look_up_op(), .inputs = {r[chain->bytes], table}};
    for (const auto& [id, cost] : chain->costs) {
      for (const std::string& source : graph_.nodes()[id].sources) {
        if (std::ranges::count(look_up.sources, source) == 0) look_up.sources.push_back(source);
      }
    }
    // The table is no operand that a change of shape would concern, and an epilogue may read it.
    look_up.pattern = Pattern::Elementwise;
    return r.graph.append(std::move(look_up), std::vector<TensorType>{result})[0];
  }

 private:
  bool is_number(ValueId value) const {
    return graph_[value].constant && graph_[value].constant->size() == 1;
  }

  std::optional<Chain> extend(const Node& node) const {
    if (!formulas_.contains(node.op->name)) return std::nullopt;
    std::optional<Chain> chain;
    for (const ValueId input : node.inputs) {
      if (is_number(input)) continue;
      const auto found = chains_.find(input);
      if (found == chains_.end() && !is_byte(graph_[input])) return std::nullopt;
      Chain part = found == chains_.end() ? Chain{input} : found->second;
      if (chain && chain->bytes != part.bytes) return std::nullopt;
      if (chain) part.costs.merge(chain->costs);
      chain = std::move(part);
    }
    const Value& result = graph_[node.outputs[0]];
    if (!chain || chain->costs.size() >= max_nodes ||
        !same(graph_[chain->bytes].shape, result.shape)) {
      return std::nullopt;
    }
    if (may_fail(graph_, node)) return std::nullopt;  // It might refuse some of the 256 values.
    chain->costs[result.producer] =
        count_operations(define_alone(graph_, node)[0]->definition->value);
    return chain;
  }

  /// Applies the chain to all the bytes that there are, and leaves the work to constant folding.
  ValueId tabulate(Rewriter& r, const Chain& chain) const {
    const Array all(graph_[chain.bytes].dtype, {256});
    std::iota(all.data<std::uint8_t>(), all.data<std::uint8_t>() + all.size(), std::uint8_t{0});
    ValueId table = r.graph.add_constant(all);
    std::map<ValueId, ValueId> tables{{chain.bytes, table}};
    for (const auto& [id, cost] : chain.costs) {
      const Node& node = graph_.nodes()[id];
      std::vector<ValueId> operands;
      for (const ValueId input : node.inputs)
        operands.push_back(is_number(input) ? r.reshape(r[input], {}) : tables.at(input));
      table = tables[node.outputs[0]] = r.add(node.op, operands, node.attrs)[0];
    }
    return table;
  }

  const Graph& graph_;
  std::set<std::string> formulas_;
  std::map<ValueId, Chain> chains_;
};

}  // namespace

Graph tabulate(const Graph& graph) {
  Tabulator tabulator(graph);
  const auto rule = [&](Rewriter& r, const Node& node) { return tabulator.apply(r, node); };
  return map_inner_graphs(remove_dead_code(rewrite(graph, rule)), tabulate);
}

}  // namespace tw
