#include <algorithm>
#include <numeric>
#include <ranges>

#include "graph/fold.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw {
namespace {

/// A result may be this much larger than the constants that it comes from, and this many elements
/// more. Anything larger costs more to store and to read than to compute.
constexpr std::int64_t max_growth = 4;
constexpr std::int64_t free_elements = 1 << 18;

/// Mere repeats of a constant cost only an index to compute, so fewer are worth storing.
constexpr std::int64_t free_repeats = 1 << 15;

/// By value: the elements of the constants that it comes from. Measuring growth against these, and
/// not against a node's operands, keeps it from compounding.
using Origins = std::vector<std::int64_t>;

std::int64_t elements(const Value& value) { return as_integer(product(value.shape)).value_or(0); }

void leave_repeats(const Graph& graph, const Origins& origins, std::vector<bool>& foldable) {
  const auto reads_in_place = [&](NodeId id) {
    const Node& user = graph.nodes()[id];
    return user.op->define && user.pattern != Pattern::Complex && !foldable[user.outputs[0]];
  };
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (node.pattern != Pattern::View) continue;
    const ValueId value = node.outputs[0];
    if (elements(graph[value]) > max_growth * origins[value] + free_repeats &&
        !graph.is_output(value) && std::ranges::all_of(graph[value].users, reads_in_place)) {
      foldable[value] = false;
    }
  }
}

}  // namespace

std::vector<bool> find_foldable(const Graph& graph, const std::vector<bool>& inputs,
                                bool is_inner) {
  std::vector<bool> foldable(graph.value_count());
  for (ValueId value = 0; value < graph.value_count(); ++value)
    foldable[value] = graph[value].constant.has_value();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    foldable[graph.inputs()[i]] = inputs[i] && as_integers(graph[graph.inputs()[i]].shape);
  }
  Origins origins(graph.value_count());
  for (ValueId value = 0; value < graph.value_count(); ++value)
    origins[value] = foldable[value] ? elements(graph[value]) : 0;
  const std::int64_t all = std::reduce(origins.begin(), origins.end());

  for (const Node& node : graph.nodes()) {
    if (!node.op->define || has_symbols(node.attrs)) continue;
    if (!std::ranges::all_of(node.inputs, [&](ValueId value) { return foldable[value]; })) continue;
    std::int64_t origin = 0;
    for (const ValueId input : node.inputs) origin = std::min(origin + origins[input], all);
    const auto fits = [&](ValueId value) {
      return as_integers(graph[value].shape) &&
             elements(graph[value]) <= max_growth * origin + free_elements;
    };
    if (!std::ranges::all_of(node.outputs, fits) || (is_inner && may_fail(graph, node))) continue;
    for (const ValueId output : node.outputs) {
      foldable[output] = true;
      origins[output] = origin;
    }
  }
  leave_repeats(graph, origins, foldable);
  return foldable;
}

}  // namespace tw
