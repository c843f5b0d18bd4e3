#include "passes/place_parts.h"

#include <algorithm>

#include "ir/simplify.h"
#include "passes/rewriter.h"
#include "te/definition.h"

namespace tw {
namespace {

Exprs dense_strides(const Shape& shape) {
  Exprs strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(simplify(product(std::span(shape).subspan(axis + 1))));
  }
  return strides;
}

/// Statements store where they like, in a dense tensor.
bool has_statements(const Graph& graph, const Node& node) {
  if (node.pattern != Pattern::Complex) return false;
  return std::ranges::any_of(define_alone(graph, node),
                             [](const Tensor& t) { return t->definition->body != nullptr; });
}

/// Whether all that touch the value can do so with any strides.
bool can_move(const Setting& setting, const Fusion& fusion, ValueId value) {
  const Graph& graph = setting.graph;
  const NodeId maker = graph[value].producer;
  if (maker == no_node || setting.foldable[value] || graph.is_output(value)) return false;
  const auto needs_dense = [&](NodeId id) {
    return fusion.roles[id] == Role::Alias || fusion.roles[id] == Role::Structural;
  };
  return !needs_dense(maker) && std::ranges::none_of(graph[value].users, needs_dense) &&
         !has_statements(graph, graph.nodes()[maker]);
}

}  // namespace

Parts place_parts(const Setting& setting, const Fusion& fusion) {
  const Graph& graph = setting.graph;
  Parts parts;
  for (auto id = static_cast<NodeId>(graph.nodes().size()); id-- > 0;) {
    if (fusion.roles[id] != Role::Concat) continue;
    const Node& concat = graph.nodes()[id];
    const ValueId result = concat.outputs[0];
    const std::int64_t axis = concat.attrs.integer("axis");
    Placement next = parts.written.contains(result)
                         ? parts.written.at(result)
                         : Placement{result, 0, dense_strides(graph[result].shape)};
    for (const ValueId part : concat.inputs) {
      if (!fusion.copying.contains(id) && !parts.written.contains(part) &&
          can_move(setting, fusion, part)) {
        parts.written[part] = next;
      } else {
        parts.copied[id].emplace_back(part, next);
      }
      next.offset = simplify(next.offset + graph[part].shape[axis] * next.strides[axis]);
    }
  }
  return parts;
}

}  // namespace tw
