#include <algorithm>
#include <ranges>

#include "passes/passes.h"
#include "passes/weights.h"

namespace tw {
namespace {

bool is_tied_table(const Graph& graph, ValueId value) {
  const Value& table = graph[value];
  const auto gathers = [&](NodeId user) { return graph.nodes()[user].is("gather"); };
  return table.constant && table.rank() >= 2 && table.constant->size() > min_encoded_elements &&
         std::ranges::any_of(table.users, gathers) && !std::ranges::all_of(table.users, gathers);
}

/// Whether the node makes floats of narrower numbers, and treats all of them alike.
bool widens(const Graph& graph, const Node& node) {
  const auto is_scalar = [&](ValueId value) {
    return graph[value].constant && graph[value].rank() == 0;
  };
  return graph[node.outputs[0]].dtype == DType::Float32 &&
         (node.is("cast") ? is_half(graph[node.inputs[0]].dtype) : node.is("dequantize")) &&
         std::ranges::all_of(node.inputs | std::views::drop(1), is_scalar);
}

/// A node again, with another first operand.
ValueId apply_to(Rewriter& r, const Node& node, ValueId value) {
  r.work_on(node);
  std::vector<ValueId> operands = r.operands(node);
  operands[0] = value;
  return r.add(node.op, operands, node.attrs)[0];
}

std::optional<ValueId> widen_first(Rewriter& r, const Node& node) {
  const Graph& old = r.old;
  if (node.inputs.empty()) return std::nullopt;
  ValueId table = node.inputs[0];
  if (node.is("gather") && is_half(old[table].dtype) && is_tied_table(old, table)) {
    const ValueId wide = r.cast(DType::Float32, r[table]);
    return r.cast(old[table].dtype, apply_to(r, node, wide));
  }
  if (!widens(old, node)) return std::nullopt;
  std::vector<const Node*> moves;
  while (const Node* move = old.producer(table)) {
    if (move->pattern != Pattern::View && !move->is("gather") && !move->is("reshape")) break;
    table = moves.emplace_back(move)->inputs[0];
  }
  if (!is_tied_table(old, table)) return std::nullopt;
  ValueId value = apply_to(r, node, r[table]);
  for (const Node* move : moves | std::views::reverse) value = apply_to(r, *move, value);
  return value;
}

}  // namespace

Graph widen_tables_first(const Graph& graph) {
  return share_common_nodes(remove_dead_code(rewrite(graph, widen_first)));
}

}  // namespace tw
