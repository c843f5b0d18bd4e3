#include "passes/slice_batch.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/structure.h"
#include "ir/simplify.h"
#include "passes/batch.h"
#include "passes/fuse.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "strategy/estimate.h"
#include "strategy/implement.h"

namespace tw {
namespace {

/// A value, and whether it is only a slice of it that is meant.
using Use = std::pair<ValueId, bool>;

/// The nodes of one kernel, or a node that needs none. Cutting only between steps keeps all fusion.
struct Step {
  std::vector<NodeId> nodes;
  std::map<NodeId, SlicedNode> sliced;  ///< Empty if the step needs the whole batch.
  std::set<Use> operands;
  double gain = 0;  ///< The bytes of each item that slicing keeps from coming from memory.

  // Of one item. Either is undefined if the step has nothing to say.
  Expr bytes;
  Expr rows;  ///< That meet each weight, where they are known only at run time.
};

bool is_sliced(const Step& step) { return !step.sliced.empty(); }

class Slicer {
 public:
  Slicer(const Graph& graph, const Target& target, Expr total)
      : graph_(graph),
        setting_{graph, target, Optimize::Speed, find_foldable(graph)},
        batch_{std::move(total)},
        outer_(graph) {
    const Fusion fusion = fuse(setting_);
    for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
      if (fusion.roles[id] == Role::Inside) continue;
      Step& step = steps_.emplace_back();
      step.nodes = fusion.roles[id] == Role::Kernel ? fusion.groups.at(id).nodes : std::vector{id};
      find_uses(step);
      if (is_sliced(step) && fusion.roles[id] == Role::Kernel) weigh(step);
      for (const Use& use : step.operands) last_reader_[use.first] = &step;
    }
  }

  Graph run() {
    std::vector<const Step*> chain;
    std::set<ValueId> made;  // By the chain, in slices.
    for (const Step& step : steps_) {
      const auto needs_whole = [&](const Use& use) {
        return !use.second && made.contains(use.first);
      };
      const bool orders =
          last_of(step).pattern == Pattern::Structural && !last_of(step).is("check");
      if (orders || std::ranges::any_of(step.operands, needs_whole)) {
        add_chain(std::exchange(chain, {}));
        made.clear();
      }
      chain.push_back(&step);
      if (is_sliced(step)) made.insert(last_of(step).outputs[0]);
    }
    add_chain(chain);
    return has_slices_ ? remove_dead_code(outer_.finish()) : graph_;
  }

 private:
  using Chain = std::span<const Step* const>;

  const Node& last_of(const Step& step) const { return graph_.nodes()[step.nodes.back()]; }

  TensorType type_of(const Use& use) const {
    const TensorType& whole = graph_[use.first];
    return use.second ? batch_.slice_of(whole) : whole;
  }

  bool is_in(const Step& step, ValueId value) const {
    return std::ranges::count(step.nodes, graph_[value].producer) > 0;
  }

  /// A slice of weights could not be packed beforehand.
  bool cuts_weights(const Node& node, const SlicedNode& sliced) const {
    const auto is_cut = [&](int i) {
      return sliced.takes_slice[i] && setting_.foldable[node.inputs[i]];
    };
    return is_contraction(node) && (is_cut(0) || is_cut(1));
  }

  /// Works back from the step's result to what it needs of each operand.
  void find_uses(Step& step) const {
    const Node& last = last_of(step);
    std::set<Use> uses;
    bool slices = last.outputs.size() == 1 && !setting_.foldable[last.outputs[0]];
    if (slices) uses.emplace(last.outputs[0], true);
    for (auto id = step.nodes.rbegin(); id != step.nodes.rend() && slices; ++id) {
      const Node& node = graph_.nodes()[*id];
      if (uses.contains({node.outputs[0], false})) {
        for (const ValueId input : node.inputs) uses.emplace(input, false);
      }
      if (!uses.contains({node.outputs[0], true})) continue;
      std::optional<SlicedNode> sliced = slice_node(graph_, node, batch_);
      slices = sliced.has_value() && !cuts_weights(node, *sliced);
      if (!sliced || !slices) break;
      for (std::size_t i = 0; i < node.inputs.size(); ++i)
        uses.emplace(node.inputs[i], sliced->takes_slice[i]);
      step.sliced.emplace(*id, *std::move(sliced));
    }
    if (!slices) {
      step.sliced.clear();
      uses.clear();
      for (const NodeId id : step.nodes) {
        for (const ValueId input : graph_.nodes()[id].inputs) uses.emplace(input, false);
      }
    }
    std::erase_if(uses, [&](const Use& use) { return is_in(step, use.first); });
    step.operands = std::move(uses);
  }

  void weigh(Step& step) const {
    const auto bytes_of = [](const Shape& shape, DType type) {
      return simplify(product(shape) * size_of(type));
    };
    const Value& result = graph_[last_of(step).outputs[0]];
    step.bytes = bytes_of(batch_.item_of(result).value(), result.dtype);
    step.gain = static_cast<double>(typical(step.bytes));
    for (const auto& [id, sliced] : step.sliced) {
      if (!is_contraction(sliced.node) || sliced.takes_slice[1]) continue;
      const Value& weights = graph_[sliced.node.inputs[1]];
      const Shape item = batch_.item_of(graph_[sliced.node.outputs[0]]).value();
      const Expr rows = simplify(product(std::span(item).first(item.size() - 1)));
      // Winograd's algorithm makes one row of at least four pixels.
      const bool has_window = is_convolution(sliced.node) && typical(weights.shape.back()) > 1;
      const double hidden = static_cast<double>(typical(rows)) /
                            static_cast<double>(streaming_rows * (has_window ? 4 : 1));
      step.gain -= static_cast<double>(typical(bytes_of(weights.shape, weights.dtype))) *
                   std::max(1 - hidden, 0.0);
      if (!as_integer(rows)) step.rows = rows;
    }
  }

  /// The part of a chain whose gains have the largest sum.
  static Chain best_part(Chain chain) {
    Chain best = chain.first(0);
    double most = 0;
    double sum = 0;
    for (std::size_t begin = 0, end = 1; end <= chain.size(); ++end) {
      sum += chain[end - 1]->gain;
      if (sum > most) std::tie(most, best) = std::pair(sum, chain.subspan(begin, end - begin));
      if (sum <= 0) std::tie(sum, begin) = std::pair(0.0, end);
    }
    return best;
  }

  /// Enough to fill half of a core's cache and to hide the time that weights take to arrive. Gives
  /// nothing for a lone kernel, which passes nothing on.
  std::optional<Expr> items_per_thread(Chain chain) const {
    Exprs bytes;
    Exprs rows;
    for (const Step* step : chain) {
      if (step->bytes.defined()) bytes.push_back(step->bytes);
      if (step->rows.defined()) rows.push_back(step->rows);
    }
    if (bytes.size() < 2) return std::nullopt;
    const Expr largest = std::ranges::max(bytes, {}, typical);
    const Expr fewest = rows.empty() ? streaming_rows : std::ranges::min(rows, {}, typical);
    return simplify(max(setting_.target.private_cache() / 2 / max(largest, 1),
                        ceil_div(Expr(streaming_rows), max(fewest, 1))));
  }

  void add_chain(Chain chain) {
    const Chain part = best_part(chain);
    const std::optional<Expr> items = items_per_thread(part);
    if (!items || can_prove(batch_.total <= *items)) {
      for (const Step* step : chain) add_whole(*step);
      return;
    }
    for (const Step* step : Chain(chain.begin(), part.begin())) add_whole(*step);
    for (const Step* step : part) {
      if (!is_sliced(*step)) add_whole(*step);
    }
    add_sliced(part, *items);
    for (const Step* step : Chain(part.end(), chain.end())) add_whole(*step);
  }

  void add_whole(const Step& step) {
    for (const NodeId id : step.nodes) {
      const Node& node = graph_.nodes()[id];
      if (copied_.insert(id).second) outer_.copy(node, outer_.operands(node));
    }
  }

  void add_sliced(Chain chain, const Expr& items) {
    Graph body;
    std::map<Use, ValueId> inside;
    std::vector<ValueId> operands;
    std::vector<ValueId> results;
    Ints cut;
    std::vector<std::string> sources;
    for (const Step* step : chain) {
      if (!is_sliced(*step)) continue;
      for (const Use& use : step->operands) {
        if (inside.contains(use)) continue;
        const Value& value = graph_[use.first];
        if (value.constant && !use.second) {
          inside[use] = body.add_constant(*value.constant, value.name);
          continue;
        }
        inside[use] = body.add_input(value.name, type_of(use));
        operands.push_back(outer_[use.first]);
        cut.push_back(use.second ? 1 : 0);
      }
      const ValueId result = last_of(*step).outputs[0];
      const ValueId slice = compute_inside(*step, {result, true}, body, inside);
      if (!graph_.is_output(result) && !is_read_after(result, *chain.back())) continue;
      body.add_output(graph_[result].name, slice);
      results.push_back(result);
      sources = last_of(*step).sources;
    }
    std::vector<TensorType> types;
    for (const ValueId result : results) types.push_back(graph_[result]);
    const std::vector<ValueId> wholes =
        add_slices(outer_.graph, {batch_.total, items, batch_.slice, cut}, operands,
                   std::move(body), types, sources);
    for (std::size_t i = 0; i < results.size(); ++i) outer_.set(results[i], wholes[i]);
    has_slices_ = true;
  }

  bool is_read_after(ValueId value, const Step& step) const {
    const auto found = last_reader_.find(value);
    return found != last_reader_.end() && found->second->nodes.back() > step.nodes.back();
  }

  ValueId compute_inside(const Step& step, const Use& use, Graph& body,
                         std::map<Use, ValueId>& inside) const {
    if (const auto found = inside.find(use); found != inside.end()) return found->second;
    const Value& value = graph_[use.first];
    const SlicedNode* sliced = use.second ? &step.sliced.at(value.producer) : nullptr;
    Node node = sliced != nullptr ? sliced->node : graph_.nodes()[value.producer];
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Use operand{node.inputs[i], sliced != nullptr && sliced->takes_slice[i]};
      node.inputs[i] = compute_inside(step, operand, body, inside);
    }
    const TensorType type = type_of(use);
    return inside[use] = body.append(std::move(node), {&type, 1})[0];
  }

  const Graph& graph_;
  Setting setting_;
  Batch batch_;
  std::deque<Step> steps_;
  std::map<ValueId, const Step*> last_reader_;
  Rewriter outer_;
  std::set<NodeId> copied_;
  bool has_slices_ = false;
};

/// Whether a value serves only as the weights of products, or as a table to look rows up in.
bool is_weights(const Graph& graph, ValueId value) {
  return std::ranges::all_of(graph[value].users, [&](NodeId id) {
    const Node& user = graph.nodes()[id];
    if (user.pattern == Pattern::View || user.is("reshape") || user.is("cast"))
      return !graph.is_output(user.outputs[0]) && is_weights(graph, user.outputs[0]);
    return is_contraction(user)
               ? user.inputs[0] != value
               : user.is("gather") && user.inputs[1] != value && user.attrs.integer("axis") == 0;
  });
}

}  // namespace

Graph slice_batch(const Graph& graph, const Target& target) {
  if (graph.inputs().empty()) return graph;
  const auto item_size = [&](ValueId input) -> std::int64_t {
    const Shape& shape = graph[input].shape;
    if (shape.size() < 2 || is_weights(graph, input)) return 0;
    return typical(product(std::span(shape).subspan(1)));
  };
  const ValueId main = std::ranges::max(graph.inputs(), {}, item_size);
  if (item_size(main) == 0) return graph;
  const Expr& total = graph[main].shape[0];
  return as_integer(total).value_or(2) < 2 ? graph : Slicer(graph, target, total).run();
}

}  // namespace tw
