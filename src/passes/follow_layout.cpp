// Rewrites an operator's axes for the layout that its neighbours use.
#include <algorithm>
#include <map>

#include "ir/simplify.h"
#include "ops/ops.h"
#include "passes/arrangement.h"

namespace tw {
namespace {

/// The entry of a per-axis list that leaves an axis as it is. That of "shape" is the axis's size.
std::optional<int> neutral_entry(const std::string& name) {
  static const std::map<std::string, int> entries{
      {"after", 0},      {"before", 0},      {"dilations", 1}, {"ends", 1},
      {"pads_after", 0}, {"pads_before", 0}, {"scales", 1},    {"starts", 0},
      {"divisors", 1},   {"steps", 1},       {"strides", 1},   {"window", 1}};
  const auto found = entries.find(name);
  return found != entries.end() ? std::optional(found->second) : std::nullopt;
}

Exprs as_exprs(const Attr& attr) {
  if (const auto* number = std::get_if<std::int64_t>(&attr)) return {*number};
  if (const auto* integers = std::get_if<Ints>(&attr)) return to_shape(*integers);
  if (const auto* exprs = std::get_if<Exprs>(&attr)) return *exprs;
  const auto& reals = std::get<Reals>(attr);
  return {reals.begin(), reals.end()};
}

/// Whether the attributes make the node do anything along an axis.
bool works_along(const Graph& graph, const Node& node, int axis) {
  return std::ranges::any_of(node.op->attrs, [&](const AttrSpec& spec) {
    if (spec.role == AxisRole::None) return false;
    const Exprs list = as_exprs(node.attrs.at(spec.name));
    if (spec.role == AxisRole::Axis)
      return std::ranges::any_of(list, [&](const Expr& e) { return is_constant(e, axis); });
    if (list.empty()) return false;
    if (spec.name == "shape") return !same(list[axis], graph[node.inputs[0]].shape[axis]);
    const std::optional<int> neutral = neutral_entry(spec.name);
    return !neutral || !is_constant(list[axis], *neutral);
  });
}

std::int64_t step_of(const Layout& layout, int dimension) {
  return std::max<std::int64_t>(layout.block(dimension), 1);
}

/// How a tensor of the old graph is arranged beside `leader`, if its shape allows that at all. A
/// dimension that is broadcast has blocks of 1.
std::optional<Arrangement> arrange_like(const Arrangement& leader, const Shape& stored,
                                        const Shape* result) {
  Arrangement like{leader.from, leader.to, leader.from.padded_sizes(stored), leader.letters};
  const Shape leading = leader.from.stored_shape(leader.sizes);
  for (int axis = 0; axis < like.from.rank(); ++axis) {
    auto& [dimension, block] = like.from.axes[axis];
    if (block == 0) continue;
    const int outer = like.from.position(dimension);
    if (!is_constant(stored[axis], block)) {
      if (!is_constant(stored[axis], 1) || !is_constant(stored[outer], 1)) return std::nullopt;
      block = 1;
      like.sizes[dimension] = stored[outer];
    } else if (same(stored[outer], leading[outer])) {
      like.sizes[dimension] = leader.sizes[dimension];
    }
  }
  for (auto& [dimension, block] : like.to.axes) {
    if (block != 0 && result != nullptr && is_constant(like.sizes[dimension], 1) &&
        !is_constant((*result)[dimension], 1)) {
      block = 1;
    }
  }
  return like;
}

/// Whether the node means the same with and without the blocks of a dimension: it leaves the
/// dimension alone, or joins or cuts it between blocks.
bool suits_blocks(const Graph& graph, const Node& node, const Arrangement& leader,
                  const Rearranged& parts, int dimension) {
  const int outer = leader.from.position(dimension);
  const Expr& result = parts.outputs[0]->sizes[dimension];
  Exprs sizes{result};
  for (const auto& input : parts.inputs) {
    if (input) sizes.push_back(input->sizes[dimension]);
  }
  if (!works_along(graph, node, outer)) {
    return std::ranges::all_of(
        sizes, [&](const Expr& size) { return same(size, result) || is_constant(size, 1); });
  }
  const std::int64_t old_step = step_of(leader.from, dimension);
  if (node.is("slice") && node.attrs.integers("steps")[outer] == 1) {
    sizes.push_back(node.attrs.exprs("starts")[outer] * old_step);
  } else if (!node.is("concat")) {
    return false;
  }
  return std::ranges::all_of(sizes, [&](const Expr& size) {
    return can_prove((size % old_step == 0) & (size % step_of(leader.to, dimension) == 0));
  });
}

bool suits_blocks(const Graph& graph, const Node& node, const Arrangement& leader,
                  const Rearranged& parts) {
  // A user's definition may count on its rank.
  if (std::ranges::count(all_ops(), node.op) == 0) return false;
  const Shape& sizes = parts.outputs[0]->sizes;
  const bool checks_elements =
      node.is("gather_elements") || (!is_float(graph[node.outputs[0]].dtype) &&
                                     (node.is("divide") || node.is("modulo") || node.is("fmod")));
  if (checks_elements && leader.to.has_padding(sizes)) return false;
  for (int axis = 0; axis < leader.from.rank(); ++axis) {
    const auto& [dimension, block] = leader.from.axes[axis];
    if (block != 0 && works_along(graph, node, axis)) return false;
    const bool blocked = leader.from.block(dimension) != 0 || leader.to.block(dimension) != 0;
    if (block == 0 && blocked && !suits_blocks(graph, node, leader, parts, dimension)) return false;
  }
  return true;
}

template <class List>
void rearrange_list(List* list, const std::string& name, const Arrangement& result) {
  if (list == nullptr || list->empty()) return;
  List entries;
  for (const auto& [dimension, block] : result.to.axes) {
    entries.push_back(block != 0 ? typename List::value_type(neutral_entry(name).value_or(0))
                                 : (*list)[result.from.position(dimension)]);
  }
  *list = std::move(entries);
}

Attrs rearrange_attrs(const Node& node, const Arrangement& result) {
  const Layout& from = result.from;
  const Layout& to = result.to;
  const auto moved = [&](std::int64_t axis) { return to.position(from.axes[axis].dimension); };
  Attrs attrs = node.attrs;
  for (const AttrSpec& spec : node.op->attrs) {
    Attr& attr = attrs.at(spec.name);
    auto* integers = std::get_if<Ints>(&attr);
    if (spec.role == AxisRole::Axis && integers == nullptr) {
      attr = moved(std::get<std::int64_t>(attr));
    } else if (spec.role == AxisRole::Axis) {
      for (std::int64_t& axis : *integers) axis = moved(axis);
    } else if (spec.role == AxisRole::PerAxis) {
      rearrange_list(integers, spec.name, result);
      rearrange_list(std::get_if<Exprs>(&attr), spec.name, result);
      rearrange_list(std::get_if<Reals>(&attr), spec.name, result);
    }
  }
  if (node.is("pool") || node.is("resize"))
    attrs["data_layout"] = result.letters.empty() ? "" : to_string(to, result.letters);
  if (!from.is_blocked() && !to.is_blocked()) return attrs;
  if (attrs.contains("shape")) attrs["shape"] = to.stored_shape(result.sizes);
  for (int dimension = 0; node.is("slice") && dimension < std::ssize(result.sizes); ++dimension) {
    Expr& start = std::get<Exprs>(attrs["starts"])[to.position(dimension)];
    start = start * step_of(from, dimension) / step_of(to, dimension);
  }
  return attrs;
}

}  // namespace

std::optional<Rearranged> follow(const Graph& graph, const Node& node, const Arrangement& leader) {
  const std::optional<Arrangement> result =
      arrange_like(leader, graph[node.outputs[0]].shape, nullptr);
  if (!result || result->from != leader.from) return std::nullopt;
  Rearranged parts;
  for (const auto& [values, arrangements] :
       {std::pair{&node.inputs, &parts.inputs}, {&node.outputs, &parts.outputs}}) {
    for (const ValueId value : *values) {
      std::optional<Arrangement>& like = arrangements->emplace_back();
      if (graph[value].rank() != leader.from.rank()) continue;
      like = arrange_like(leader, graph[value].shape, &result->sizes);
      if (!like) return std::nullopt;
    }
  }
  const bool blocked = leader.from.is_blocked() || leader.to.is_blocked();
  if (blocked && !suits_blocks(graph, node, leader, parts)) return std::nullopt;
  std::optional<Attrs> attrs;
  if (!node.op->layout_rule || leader.from == leader.to) {
    attrs = rearrange_attrs(node, *result);
  } else if (!leader.letters.empty()) {
    attrs = node.op->layout_rule(node.attrs, leader.letters, to_string(leader.to, leader.letters));
  }
  if (!attrs) return std::nullopt;
  parts.attrs = std::move(*attrs);
  return parts;
}

std::string apparent_layout(const Graph& graph, const Node& node) {
  const int rank = graph[node.inputs[0]].rank();
  if (!node.attrs.text("data_layout").empty() || rank < 3 || rank > 5)
    return node.attrs.text("data_layout");
  const std::string spatial = std::string("DHW").substr(5 - rank);
  // LRN sums over the channels alone, which must not pass for one spatial axis of several.
  const bool channel_last = works_along(graph, node, 1) && works_along(graph, node, rank - 2) &&
                            !works_along(graph, node, rank - 1);
  return channel_last ? "N" + spatial + "C" : "NC" + spatial;
}

}  // namespace tw
