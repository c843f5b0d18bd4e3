#include "passes/round_operands.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ops/attention.h"
#include "ops/halves.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "strategy/chooser.h"
#include "strategy/gpu/tensor_cores.h"

namespace tw {
namespace {

constexpr DType single = DType::Float32;

/// It begins as no node's name does.
constexpr char note_mark = '\1';

bool is_note(const std::string& source) { return source.starts_with(note_mark); }

/// How many of the first operands are multiplied.
std::size_t count_factors(const Node& node) {
  if (node.is(attention_op)) return 3;
  return node.is("matmul") || node.op->name.starts_with("conv") ? 2 : 0;
}

bool is_only_multiplied(const Graph& graph, ValueId value) {
  if (!has_one_use(graph, value)) return false;
  const Node& user = graph.nodes()[graph[value].users[0]];
  return user.is("matmul") || ((user.is("cast") || user.is("reshape") || user.is("expand")) &&
                               is_only_multiplied(graph, user.outputs[0]));
}

/// Whether a cast only gives the weights of an attention the type of its values. It would keep the
/// two products apart, and tensor cores round those weights anyway.
bool rounds_softmax(const Graph& graph, const Node& node) {
  if (!node.is("cast") || !is_half(graph[node.outputs[0]].dtype)) return false;
  ValueId weights = node.inputs[0];
  while (const Node* earlier = made_by(graph, weights, "cast")) weights = earlier->inputs[0];
  return graph[node.inputs[0]].dtype == single && made_by(graph, weights, "softmax") != nullptr &&
         is_only_multiplied(graph, node.outputs[0]);
}

/// An importer computes an operator on halves in `Float32`, and ends it with an implied cast. So a
/// value has a half type if all its uses lead to such casts. `outside` is that of the outputs.
Graph with_notes(const Graph& graph, DType outside) {
  std::vector<std::set<DType>> types(graph.value_count());
  for (const GraphOutput& output : graph.outputs()) types[output.value].insert(outside);
  const auto types_of = [&](const Node& node) {
    std::set<DType> all;
    for (const ValueId output : node.outputs) {
      const DType own = graph[output].dtype;
      if (own == single) all.insert(types[output].begin(), types[output].end());
      if (is_half(own)) all.insert(node.is("cast") && node.op != implied_cast() ? single : own);
    }
    return all;
  };
  for (const Node& node : graph.nodes() | std::views::reverse) {
    for (const ValueId input : node.inputs) types[input].merge(types_of(node));
  }
  Rewriter r(graph);
  for (Node node : graph.nodes()) {
    const std::set<DType> all = types_of(node);
    const DType type = all.size() == 1 ? *all.begin() : single;
    if (count_factors(node) > 0) node.sources.push_back(note_mark + std::string(dtype_name(type)));
    if (rounds_softmax(graph, node)) {
      node.op = implied_cast();
      node.attrs["implied"] = 1;
    }
    if (node.is("if") || node.is("loop")) {
      for (Graph& inner : node.inner_graphs) inner = with_notes(inner, type);
    }
    r.copy(node, r.operands(node));
  }
  return r.finish();
}

/// The type in which a product takes its factors, or in which a value is wanted.
struct Rounding {
  DType type = single;
  bool is_stated = false;  ///< Whether the model gave the value that type.
};

class Rounder {
 public:
  Rounder(const Graph& graph, const Target& target, const Chooser& chooser)
      : graph_(graph),
        target_(target),
        chooser_(chooser),
        r_(graph),
        foldable_(find_foldable(graph)),
        wanted_(graph.value_count()),
        narrow_(graph.value_count()) {
    for (const Node& node : graph.nodes()) products_.push_back(rounding_of(node));
    for (const Node& node : graph.nodes() | std::views::reverse) {
      if (node.outputs.size() == 1) wanted_[node.outputs[0]] = wanted_for(node.outputs[0]);
    }
  }

  Graph run() {
    for (std::size_t id = 0; id < products_.size(); ++id) {
      Node node = graph_.nodes()[id];
      std::erase_if(node.sources, is_note);
      for (Graph& inner : node.inner_graphs) inner = Rounder(inner, target_, chooser_).run();
      if (products_[id]) node.attrs[gpu::rounds_to] = products_[id]->type;
      add(std::move(node));
    }
    return remove_dead_code(r_.finish());
  }

 private:
  std::optional<Rounding> rounding_of(const Node& node) const {
    const auto suits =
        node.is(attention_op) ? gpu::attention_suits_tensor_cores : gpu::product_suits_tensor_cores;
    if (count_factors(node) == 0 || graph_[node.outputs[0]].dtype != single ||
        foldable_[node.outputs[0]] || !suits(graph_, node) ||
        chooser_.has_users_implementation(graph_, node)) {
      return std::nullopt;
    }
    std::set<std::string> notes;
    for (const std::string& source : node.sources | std::views::filter(is_note))
      notes.insert(source.substr(1));
    for (const DType type : {DType::Float16, DType::BFloat16}) {
      if (notes == std::set{std::string(dtype_name(type))} &&
          warp_multiplier(target_, type) != nullptr) {
        return Rounding{type, true};
      }
    }
    const DType allowed = operand_type(target_.precision);
    if (target_.precision == Precision::Full || warp_multiplier(target_, allowed) == nullptr)
      return std::nullopt;
    return Rounding{allowed};
  }

  static bool is_view(const Node& node) {
    return (node.pattern == Pattern::View || node.is("reshape")) && node.inputs.size() == 1;
  }

  Rounding wanted_by(NodeId user, ValueId value) const {
    const Node& node = graph_.nodes()[user];
    if (is_view(node)) return wanted_[node.outputs[0]];
    const auto others = node.inputs | std::views::drop(count_factors(node));
    return std::ranges::count(others, value) > 0 ? Rounding()
                                                 : products_[user].value_or(Rounding());
  }

  Rounding wanted_for(ValueId value) const {
    if (graph_[value].dtype != single || foldable_[value] || graph_.is_output(value)) return {};
    std::set<DType> types;
    for (const NodeId user : graph_[value].users) {
      const Rounding rounding = wanted_by(user, value);
      if (rounding.is_stated) return rounding;
      types.insert(rounding.type);
    }
    return {types.size() == 1 ? *types.begin() : single};
  }

  /// Rounding what is in memory already would take a kernel of its own, so the product does that.
  void add(Node node) {
    const DType type = node.outputs.size() == 1 ? wanted_[node.outputs[0]].type : single;
    if (type == single) return r_.copy(node, r_.operands(node));
    const ValueId result = node.outputs[0];
    r_.work_on(node);
    if (is_view(node) && narrow_[node.inputs[0]] && wanted_[node.inputs[0]].type == type) {
      const TensorType moved{type, graph_[result].shape};
      node.inputs = {*narrow_[node.inputs[0]]};
      narrow_[result] = r_.graph.append(std::move(node), {&moved, 1})[0];
    } else if (node.is("cast") && graph_[node.inputs[0]].dtype == type) {
      narrow_[result] = r_[node.inputs[0]];
    } else {
      r_.copy(node, r_.operands(node));
      if (node.pattern != Pattern::Elementwise && node.pattern != Pattern::Complex) return;
      narrow_[result] = r_.cast(type, r_[result]);
    }
    r_.set(result, r_.cast(single, *narrow_[result]));
  }

  const Graph& graph_;
  const Target& target_;
  const Chooser& chooser_;
  Rewriter r_;
  std::vector<bool> foldable_;
  std::vector<std::optional<Rounding>> products_;  ///< By node.
  std::vector<Rounding> wanted_;                   ///< This and the next are by value.
  std::vector<std::optional<ValueId>> narrow_;
};

bool has_tensor_cores(const Target& target) {
  return warp_multiplier(target, DType::Float16) != nullptr;
}

}  // namespace

Graph note_product_types(const Graph& graph, const Target& target) {
  return has_tensor_cores(target) ? with_notes(graph, single) : graph;
}

Graph round_operands(const Graph& graph, const Target& target, const Chooser& chooser) {
  return has_tensor_cores(target) ? Rounder(graph, target, chooser).run() : graph;
}

}  // namespace tw
