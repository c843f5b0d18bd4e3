#include "ops/ops.h"
#include "passes/arrangement.h"
#include "passes/layouts.h"

namespace tw {
namespace {

/// A `layout_transform` without padding, under the name by which an epilogue takes it.
const OpRef& layout_store_op() {
  static const OpRef op = [] {
    Op store = *find_op("layout_transform");
    store.name = "layout_store";
    return std::make_shared<Op>(std::move(store));
  }();
  return op;
}

}  // namespace

Graph restate_convolutions(const Graph& graph) {
  const auto restate = [&](Rewriter& r, const Node& node) -> std::optional<ValueId> {
    const auto layouts = native_layouts(node);
    if (!layouts) return std::nullopt;
    const Rearranged native = rearrange_convolution(graph, node, *layouts);
    if (same(native.attrs, node.attrs)) return std::nullopt;
    std::vector<ValueId> operands = r.operands(node);
    for (const int i : {0, 1}) operands[i] = add_transform(r, operands[i], *native.inputs[i]);
    Arrangement back = *native.outputs[0];
    std::swap(back.from, back.to);
    const ValueId result = r.add(node.op, operands, native.attrs)[0];
    if (back.from == back.to || back.to.has_padding(back.sizes))
      return add_transform(r, result, back);
    return r.add(
        layout_store_op(), {result},
        {{"src_layout", (*layouts)[0]}, {"dst_layout", node.attrs.text("data_layout")}})[0];
  };
  return map_inner_graphs(rewrite(graph, restate), restate_convolutions);
}

}  // namespace tw
