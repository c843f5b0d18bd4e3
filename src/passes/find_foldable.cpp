#include <algorithm>

#include "graph/fold.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw {
namespace {

/// A result may be this much larger than its operands, and this many elements more. Anything larger
/// costs more to store and to read than to compute.
constexpr std::int64_t max_growth = 4;
constexpr std::int64_t free_elements = 1 << 18;

}  // namespace

std::vector<bool> find_foldable(const Graph& graph, const std::vector<bool>& inputs,
                                bool is_region) {
  std::vector<bool> foldable(graph.value_count());
  for (ValueId value = 0; value < graph.value_count(); ++value)
    foldable[value] = graph[value].constant.has_value();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    foldable[graph.inputs()[i]] = inputs[i] && as_integers(graph[graph.inputs()[i]].shape);
  }
  const auto elements = [&](ValueId value) { return as_integer(product(graph[value].shape)); };
  for (const Node& node : graph.nodes()) {
    if (!node.op->define || has_symbols(node.attrs)) continue;
    if (!std::ranges::all_of(node.inputs, [&](ValueId value) { return foldable[value]; })) continue;
    std::int64_t allowance = free_elements;
    for (const ValueId input : node.inputs) allowance += max_growth * elements(input).value_or(0);
    const auto fits = [&](ValueId value) {
      return as_integers(graph[value].shape) && elements(value) <= allowance;
    };
    if (!std::ranges::all_of(node.outputs, fits) || (is_region && may_fail(graph, node))) continue;
    for (const ValueId output : node.outputs) foldable[output] = true;
  }
  return foldable;
}

}  // namespace tw
