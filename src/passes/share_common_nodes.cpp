#include <map>
#include <tuple>

#include "graph/structure.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/text.h"

namespace tw {

Graph share_common_nodes(const Graph& graph) {
  Rewriter r(graph);
  // Exporters repeat small constants, which would hide that their users are equal. Large ones are
  // the same only if they are reshapes of one array.
  std::map<std::tuple<DType, Ints, std::string_view, const void*>, ValueId> constants;
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    const std::optional<Array>& array = graph[value].constant;
    if (!array) continue;
    const bool is_small = array->size() <= max_known_elements;
    const std::string_view bytes = is_small ? bytes_text(*array) : std::string_view();
    const void* address = is_small ? nullptr : array->data();
    const auto first =
        constants.try_emplace({array->dtype(), array->shape(), bytes, address}, value).first;
    r.set(value, r[first->second]);
  }

  std::map<std::tuple<const Op*, std::vector<ValueId>, std::string>, std::vector<const Node*>> seen;
  for (const Node& node : graph.nodes()) {
    const Node* twin = nullptr;
    if (node.op->define) {
      // The text only narrows the search: distinct symbols may have one name.
      std::string text;
      for (const auto& [name, attr] : node.attrs) text += attr_to_string(attr);
      std::vector<const Node*>& alike = seen[{node.op.get(), r.operands(node), std::move(text)}];
      for (const Node* other : alike) twin = same(other->attrs, node.attrs) ? other : twin;
      if (twin == nullptr) alike.push_back(&node);
    }
    if (twin == nullptr) {
      r.copy(node, r.operands(node));
      continue;
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      r.set(node.outputs[i], r[twin->outputs[i]]);
  }
  return r.finish();
}

}  // namespace tw
