#include <algorithm>
#include <map>

#include "graph/layout.h"
#include "ir/simplify.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw {
namespace {

bool all_zero(const Exprs& list) {
  return std::ranges::all_of(list, [](const Expr& e) { return is_constant(e, 0); });
}

/// The operand that a node hands on as it is.
std::optional<ValueId> passed_through(const Graph& graph, const Node& node) {
  const Value& result = graph[node.outputs[0]];
  const auto fits = [&](int i) {
    return graph[node.inputs[i]].dtype == result.dtype &&
           same(graph[node.inputs[i]].shape, result.shape);
  };
  const auto is_one = [&](int i) { return scalar_value(graph, node.inputs[i]) == 1; };
  if (node.is("multiply") && is_one(0) && fits(1)) return node.inputs[1];
  if (node.inputs.empty() || !fits(0)) return std::nullopt;
  const bool whole_slice = node.is("slice") && all_zero(node.attrs.exprs("starts")) &&
                           node.attrs.integers("steps") == Ints(result.rank(), 1);
  if (whole_slice || node.is("expand") || node.is("cast") ||
      (node.is("concat") && node.inputs.size() == 1) ||
      ((node.is("multiply") || node.is("divide")) && is_one(1)) ||
      (node.is("pad") && all_zero(node.attrs.exprs("before")) &&
       all_zero(node.attrs.exprs("after")))) {
    return node.inputs[0];
  }
  return std::nullopt;
}

std::optional<ValueId> absorb_padding(Rewriter& r, const Node& conv) {
  const Node* pad = made_by(r.old, conv.inputs[0], "pad");
  const std::string& layout = conv.attrs.text("data_layout");
  const auto zero = conv.inputs.size() > 2 ? scalar_value(r.old, conv.inputs[2]) : 0;
  if (pad == nullptr || pad->attrs.text("mode") != "constant" || !zero ||
      scalar_value(r.old, pad->inputs[1]) != zero || letters_of(layout) != layout ||
      !conv.attrs.exprs("data_sizes").empty()) {
    return std::nullopt;
  }
  const std::string standard = "NC" + std::string("DHW").substr(5 - layout.size());
  Attrs attrs = conv.attrs;
  for (const std::string side : {"before", "after"}) {
    const Exprs extra = parse_layout(layout, standard).logical_indices(pad->attrs.exprs(side));
    if (!all_zero({extra[0], extra[1]})) return std::nullopt;
    Exprs pads = attrs.exprs("pads_" + side);
    pads.resize(extra.size() - 2, 0);
    for (std::size_t axis = 0; axis < pads.size(); ++axis) {
      if (!can_prove(extra[axis + 2] >= 0)) return std::nullopt;
      pads[axis] = pads[axis] + extra[axis + 2];
    }
    attrs["pads_" + side] = pads;
  }
  r.also_stand_for(*pad);
  std::vector<ValueId> operands = r.operands(conv);
  operands[0] = r[pad->inputs[0]];
  return r.add(conv.op, operands, attrs)[0];
}

/// A concatenation that extends an earlier one builds on it, so both can share their memory.
class ConcatChains {
 public:
  std::optional<ValueId> extend(Rewriter& r, const Node& node) {
    const std::int64_t axis = node.attrs.integer("axis");
    made_[{axis, node.inputs}] = node.outputs[0];
    const auto prefix = made_.find({axis, {node.inputs.begin(), node.inputs.end() - 1}});
    if (prefix == made_.end()) return std::nullopt;
    return r.add("concat", {r[prefix->second], r[node.inputs.back()]}, node.attrs);
  }

 private:
  std::map<std::pair<std::int64_t, std::vector<ValueId>>, ValueId> made_;
};

}  // namespace

Graph simplify_algebra(const Graph& graph) {
  ConcatChains chains;
  return rewrite(graph, [&](Rewriter& r, const Node& node) -> std::optional<ValueId> {
    if (const auto operand = passed_through(graph, node)) return r[*operand];
    if (node.is("reshape")) return r.reshape(r[node.inputs[0]], graph[node.outputs[0]].shape);
    if (node.is("concat")) return chains.extend(r, node);
    return is_convolution(node) ? absorb_padding(r, node) : std::nullopt;
  });
}

}  // namespace tw
