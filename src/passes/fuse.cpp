#include "passes/fuse.h"

#include <algorithm>
#include <set>

#include "graph/layout.h"
#include "graph/structure.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "ops/attention.h"
#include "passes/rewriter.h"
#include "strategy/chooser.h"
#include "strategy/estimate.h"
#include "strategy/implement.h"
#include "strategy/product.h"

namespace tw {
namespace {

/// Keeps a kernel's expressions shallow, and its compile time in proportion.
constexpr std::size_t max_group_nodes = 48;

/// A kernel that concatenates looks at every part for each element.
constexpr std::size_t max_chosen_parts = 12;

/// What an epilogue may do besides arithmetic.
enum class Moves : std::uint8_t { None, Any };

class Fuser {
 public:
  explicit Fuser(const Setting& setting)
      : setting_(setting),
        graph_(setting.graph),
        foldable_(setting.foldable),
        fuses_(setting.optimize != Optimize::None),
        late_symbols_(late_symbols(graph_)),
        homes_(graph_.nodes().size()),
        is_output_(graph_.value_count()) {
    result_.roles.resize(graph_.nodes().size(), Role::Inside);
    for (const GraphOutput& output : graph_.outputs()) is_output_[output.value] = true;
    for (const Node& each : graph_.nodes()) {
      is_users_.push_back(setting.chooser != nullptr && each.pattern != Pattern::Structural &&
                          !foldable_[each.outputs[0]] &&
                          setting.chooser->has_users_implementation(graph_, each));
    }
  }

  Fusion run() {
    const auto count = static_cast<NodeId>(graph_.nodes().size());
    for (NodeId id = 0; id < count && fuses_; ++id) try_chain(id);
    // Where two anchors meet in one sum, the later takes it, when its other operand is ready.
    for (NodeId id = count - 1; id >= 0 && fuses_; --id) {
      if (pattern(id) != Pattern::Complex || !homes_[id].empty()) continue;
      Group group{{id}, {id}};
      if (node(id).outputs.size() == 1)
        grow(group,
             is_contraction(node(id)) || node(id).is(attention_op) ? Moves::Any : Moves::None);
      while (widens_bytes(node(group.nodes.back()))) group.nodes.pop_back();
      if (setting_.target.is_gpu() && widens_halves(node(group.nodes.back())) &&
          !is_output_[end_of(group)]) {
        group.nodes.pop_back();
      }
      open(std::move(group));
    }
    for (NodeId id = count - 1; id >= 0; --id) {
      if (homes_[id].empty()) settle(id);
    }
    for (auto& [last, group] : result_.groups) std::ranges::sort(group.nodes);
    return std::move(result_);
  }

 private:
  const Node& node(NodeId id) const { return graph_.nodes()[id]; }
  /// An implementation of the user's is the only anchor of its kernel, whatever its operator.
  Pattern pattern(NodeId id) const { return is_users_[id] ? Pattern::Complex : node(id).pattern; }
  ValueId end_of(const Group& group) const { return node(group.nodes.back()).outputs[0]; }

  void open(Group group) {
    const NodeId last = group.nodes.back();
    for (const NodeId id : group.nodes) homes_[id] = {last};
    result_.roles[last] = Role::Kernel;
    result_.groups[last] = std::move(group);
  }

  /// Whether a node only makes bytes wider for kernels that can do that as they load them.
  bool widens_bytes(const Node& step) const {
    const bool centers = step.is("subtract") && graph_[step.inputs[1]].constant;
    const Node* first = centers ? graph_.producer(step.inputs[0]) : &step;
    if (first == nullptr || (!first->is("cast") && !first->is("dequantize"))) return false;
    const Value& result = graph_[step.outputs[0]];
    const auto is_known = [&](ValueId value) { return foldable_[value]; };
    const auto computes = [&](NodeId user) {
      return node(user).pattern == Pattern::Elementwise || node(user).pattern == Pattern::Complex;
    };
    return size_of(graph_[first->inputs[0]].dtype) == 1 &&
           (first->is("dequantize") || result.dtype == DType::Int32) &&
           step.pattern == Pattern::Elementwise && !is_output_[step.outputs[0]] &&
           std::all_of(first->inputs.begin() + 1, first->inputs.end(), is_known) &&
           std::ranges::all_of(result.users, computes);
  }

  /// Reading a half and widening it costs less than reading a copy of twice the size.
  bool widens_halves(const Node& step) const {
    return step.is("cast") && is_half(graph_[step.inputs[0]].dtype) &&
           graph_[step.outputs[0]].dtype == DType::Float32;
  }

  /// Weights stay narrow in memory even where they are not packed, so each reader decodes its own.
  bool decodes_late(const Node& step) const {
    return step.is("decode") && !foldable_[step.outputs[0]];
  }

  /// A move must leave a vector of results a vector in memory.
  bool is_allowed_move(const Node& move, Moves moves, const Node& anchor) const {
    const Shape& from = graph_[move.inputs[0]].shape;
    const Shape& to = graph_[move.outputs[0]].shape;
    if (moves == Moves::None || from.empty() || to.empty()) return false;
    if (move.is("layout_store")) return true;  // The user has asked for that layout.
    if (move.is("layout_transform")) {
      const std::string& source = move.attrs.text("src_layout");
      return letters_of(source) == source && from.size() == to.size() &&
             source.back() == move.attrs.text("dst_layout").back();
    }
    if (move.is("transpose")) return move.attrs.integers("perm").back() == std::ssize(to) - 1;
    // So a transposed convolution stores its phases where they belong.
    if (move.is("reshape") && is_convolution(anchor) &&
        can_prove((from.back() % to.back() == 0) & (to.back() % (cache_line / 4) == 0)))
      return true;
    return move.is("reshape") &&
           (same(from.back(), to.back()) || can_prove(to.back() % from.back() == 0));
  }

  /// Adds the longest epilogue out of which only one value is needed.
  void grow(Group& group, Moves moves) const {
    ValueId value = end_of(group);
    std::multiset<NodeId> uses;
    std::set<ValueId> inside;
    std::vector<NodeId> nodes = group.nodes;
    std::size_t up_to_bytes = 0;
    while (!is_output_[value] && nodes.size() < max_group_nodes) {
      inside.insert(value);
      uses.insert(graph_[value].users.begin(), graph_[value].users.end());
      if (uses.empty()) return;
      const NodeId id = *uses.begin();
      const Node& next = node(id);
      // Bytes that were only widened for another kernel's epilogue are better widened there.
      if (!homes_[id].empty() && up_to_bytes > 0 && next.pattern == Pattern::Elementwise &&
          uses.size() == 1 && same(graph_[value].shape, graph_[next.outputs[0]].shape)) {
        group.nodes.resize(up_to_bytes);
      }
      if (!homes_[id].empty() || next.outputs.size() != 1 ||
          foldable_[next.outputs[0]] != foldable_[value])
        return;
      const auto keeps_shape = [&](ValueId input) {
        return !inside.contains(input) || same(graph_[input].shape, graph_[next.outputs[0]].shape);
      };
      const bool is_move = uses.size() == 1 && pattern(id) == Pattern::View &&
                           is_allowed_move(next, moves, node(group.anchors.back()));
      const bool is_formula =
          pattern(id) == Pattern::Elementwise && std::ranges::all_of(next.inputs, keeps_shape);
      if (!is_move && !is_formula) return;
      uses.erase(id);
      nodes.push_back(id);
      value = next.outputs[0];
      if (!uses.empty()) continue;
      group.nodes = nodes;
      if (size_of(graph_[value].dtype) == 1) up_to_bytes = nodes.size();
    }
  }

  /// Adds the only user of the group's result as an anchor, if that applies `op` to it.
  bool extend(Group& group, std::string_view op) const {
    const ValueId value = end_of(group);
    if (is_output_[value] || graph_[value].users.size() != 1) return false;
    const NodeId id = graph_[value].users[0];
    if (!node(id).is(op) || is_users_[id] || node(id).inputs[0] != value ||
        graph_[value].dtype != DType::Float32)
      return false;
    group.nodes.push_back(id);
    group.anchors.push_back(id);
    return true;
  }

  void try_chain(NodeId id) {
    if (!node(id).is("conv2d") || is_users_[id] || !homes_[id].empty()) return;
    Group group{{id}, {id}, Group::Kind::Expansion};
    grow(group, Moves::None);
    if (!extend(group, "conv2d") || !should_chain(setting_, node(id), node(group.nodes.back())))
      return;
    grow(group, Moves::Any);
    open(std::move(group));
  }

  /// The groups that would compute a value for themselves; none if it has to be in memory.
  std::set<NodeId> readers(ValueId value) const {
    std::set<NodeId> groups;
    if (is_output_[value] || !fuses_) return groups;
    for (const NodeId user : graph_[value].users) {
      if (homes_[user].empty() || (foldable_[value] && !foldable_[node(user).outputs[0]]))
        return {};
      // Foldable weights are packed by a kernel of their own.
      if (foldable_[value] && (is_contraction(node(user)) || node(user).is("decode"))) return {};
      groups.insert(homes_[user].begin(), homes_[user].end());
    }
    const auto is_full = [&](NodeId last) {
      return result_.groups.at(last).nodes.size() >= max_group_nodes;
    };
    return std::ranges::any_of(groups, is_full) ? std::set<NodeId>{} : groups;
  }

  /// Whether the users of a value read each of its elements about once.
  bool is_read_once(ValueId value) const {
    const std::vector<NodeId>& users = graph_[value].users;
    return std::ranges::all_of(users, [&](NodeId user) {
      const Node& reader = node(user);
      if (reader.pattern == Pattern::Structural) return false;  // It may have no result.
      if (pattern(user) == Pattern::Complex) return users.size() == 1;
      const bool repeats = typical(product(graph_[reader.outputs[0]].shape)) >=
                           2 * typical(product(graph_[value].shape));
      return reader.is("concat") || !repeats;
    });
  }

  /// Whether views of a value end in a formula that broadcasts it, as with a scale for each
  /// channel.
  bool is_broadcast_later(ValueId value) const {
    return std::ranges::any_of(graph_[value].users, [&](NodeId user) {
      if (!node(user).is("reshape") || homes_[user].empty()) return false;
      const ValueId view = node(user).outputs[0];
      const auto is_formula = [&](NodeId next) { return pattern(next) == Pattern::Elementwise; };
      return (std::ranges::any_of(graph_[view].users, is_formula) && !is_read_once(view)) ||
             is_broadcast_later(view);
    });
  }

  /// The result is allocated before its first part is made, so its sizes must be known by then.
  bool can_concatenate_in_place(const Node& concat) const {
    const Shape& shape = graph_[concat.outputs[0]].shape;
    if (uses_any(product(shape), late_symbols_)) return false;
    return fuses_ && !foldable_[concat.outputs[0]] &&
           std::ranges::all_of(concat.inputs, [&](ValueId part) {
             Shape sizes = graph_[part].shape;
             sizes[concat.attrs.integer("axis")] = shape[concat.attrs.integer("axis")];
             return same(sizes, shape);
           });
  }

  bool is_wide(const Node& concat) const {
    return concat.is("concat") && concat.inputs.size() > max_chosen_parts &&
           !foldable_[concat.outputs[0]];
  }

  bool has_part_in_memory(const Node& concat) const {
    return std::ranges::any_of(concat.inputs, [&](ValueId part) {
      const NodeId maker = graph_[part].producer;
      return maker != no_node && (!homes_[maker].empty() || node(maker).is("concat"));
    });
  }

  /// Decides about a node that is in no epilogue. All its users have been decided.
  void settle(NodeId id) {
    const Node& current = node(id);
    Role& role = result_.roles[id];
    if (current.pattern == Pattern::Structural) {
      role = Role::Structural;
      return;
    }
    std::set<NodeId> groups =
        pattern(id) == Pattern::Complex ? std::set<NodeId>{} : readers(current.outputs[0]);
    if (!groups.empty() && current.pattern != Pattern::View && !current.is("reshape") &&
        !widens_bytes(current) && !widens_halves(current) && !decodes_late(current) &&
        (groups.size() > 1 || !is_read_once(current.outputs[0]) ||
         is_broadcast_later(current.outputs[0]))) {
      groups.clear();
    }
    // A product may pack the table, and the planner then has the look-up read those panels.
    const auto multiplies = [&](NodeId last) {
      const std::vector<NodeId>& anchors = result_.groups.at(last).anchors;
      return !anchors.empty() && is_contraction(node(anchors[0]));
    };
    if (current.is("gather") && foldable_[current.inputs[0]] && !foldable_[current.outputs[0]] &&
        std::ranges::any_of(groups, multiplies) && !chooses_matrices(graph_, current)) {
      groups.clear();
    }
    // A product reads its operand as one formula, which would redo the tables for each element.
    if (current.is("resize") && current.attrs.text("mode") != "nearest" &&
        std::ranges::any_of(groups, multiplies)) {
      groups.clear();
    }
    const bool is_in_place = current.is("concat") && can_concatenate_in_place(current);
    if (is_in_place ? is_wide(current) || has_part_in_memory(current) : is_wide(current)) {
      role = Role::Concat;
      if (!is_in_place) result_.copying.insert(id);
    } else if (!groups.empty()) {
      homes_[id].assign(groups.begin(), groups.end());
      for (const NodeId last : groups) result_.groups.at(last).nodes.push_back(id);
    } else if (current.is("reshape") && !is_users_[id]) {
      role = Role::Alias;
    } else {
      open({{id}, pattern(id) == Pattern::Complex ? std::vector{id} : std::vector<NodeId>{}});
    }
  }

  const Setting& setting_;
  const Graph& graph_;
  const std::vector<bool>& foldable_;
  bool fuses_;
  ExprMap<bool> late_symbols_;
  std::vector<std::vector<NodeId>>
      homes_;  ///< By node: the last nodes of the groups that it is in.
  std::vector<bool> is_output_;
  std::vector<bool> is_users_;  ///< By node: whether the user has an implementation of it.
  Fusion result_;
};

}  // namespace

ExprMap<bool> late_symbols(const Graph& graph) {
  ExprMap<bool> late = as_set(bound_symbols(graph));
  const auto is_late = [&](const Expr& formula) { return uses_any(formula, late); };
  for (const Node& node : graph.nodes()) {
    if (!node.is("name_sizes") || std::ranges::any_of(node.attrs.exprs("formulas"), is_late))
      continue;
    for (const Expr& symbol : node.attrs.exprs("symbols")) late.erase(symbol);
  }
  return late;
}

Fusion fuse(const Setting& setting) { return Fuser(setting).run(); }

}  // namespace tw
