#include "passes/partition.h"

#include <algorithm>

#include "graph/structure.h"
#include "offload/merge.h"
#include "offload/region.h"
#include "passes/layouts.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "strategy/chooser.h"
#include "support/text.h"

namespace tw {
namespace {

struct Claim {
  Unit nodes;
  int provider = -1;
  std::string reason;
};

class Partitioner {
 public:
  Partitioner(const Graph& graph, std::vector<bool> foldable, std::span<const Provider> providers,
              std::span<const std::string> excluded, Refusals& refusals, const Chooser* chooser)
      : graph_(graph),
        chooser_(chooser),
        providers_(providers),
        excluded_(excluded),
        refusals_(refusals),
        foldable_(std::move(foldable)),
        count_(static_cast<NodeId>(graph.nodes().size())),
        available_(count_) {
    for (NodeId id = 0; id < count_; ++id) {
      if (!is_describable(node(id)) || foldable_[node(id).outputs[0]]) continue;
      const auto name = std::ranges::find_first_of(node(id).sources, excluded);
      available_[id] = name == node(id).sources.end();
      if (!available_[id]) note(id, quote(*name) + " is excluded");
    }
  }

  Graph run() {
    for (int provider = 0; provider < std::ssize(providers_); ++provider) {
      if (providers_[provider].takes_regions) mark_regions(provider);
    }
    for (NodeId id = count_ - 1; id >= 0; --id) {
      if (available_[id] && (is_convolution(node(id)) || node(id).is("matmul"))) choose_plugin(id);
    }
    return rebuild(list_claims());
  }

 private:
  const Node& node(NodeId id) const { return graph_.nodes()[id]; }

  void note(NodeId id, const std::string& reason) {
    std::vector<std::string> sources = node(id).sources;
    if (sources.empty()) sources.emplace_back();
    for (const std::string& source : sources) {
      std::string& text = refusals_[{node(id).op->name, source}];
      if (text.find(reason) == std::string::npos) text += (text.empty() ? "" : "; ") + reason;
    }
  }

  bool accepts(const Provider& provider, const Unit& unit) {
    if (!provider.plugin) return true;
    const std::string json =
        describe_region(graph_, make_region(graph_, {&unit, 1}), foldable_).json;
    const char* refusal = provider.plugin->functions->refuse(json.c_str());
    if (refusal != nullptr && unit.size() == 1)
      note(unit[0],
           provider.name() + " refuses " + node(unit[0]).op->name + ": " + printable(refusal));
    return refusal == nullptr;
  }

  std::optional<Unit> accepted_match(const Provider& provider, const Chain& chain, NodeId head) {
    for (const Unit& match : match_chain(graph_, chain, head, available_)) {
      if (accepts(provider, match)) return match;
    }
    return std::nullopt;
  }

  void claim(Claim claim) {
    for (const NodeId id : claim.nodes) available_[id] = false;
    const NodeId last = claim.nodes.back();
    claims_[last] = std::move(claim);
  }

  /// Where two chains meet in one sum, the later takes it, when its other operand is ready.
  void mark_regions(int index) {
    const Provider& provider = providers_[index];
    const std::string reason = provider.plugin
                                   ? "the largest region that " + provider.name() + " accepts"
                                   : "it matches the patterns";
    for (const Chain& chain : provider.chains) {
      for (NodeId id = count_ - 1; id >= 0; --id) {
        if (const auto match = accepted_match(provider, chain, id)) claim({*match, index, reason});
      }
    }
    for (NodeId id = 0; id < count_ && provider.plugin; ++id) {
      if (available_[id] && accepts(provider, {id})) claim({{id}, index, reason});
    }
  }

  /// Each plug-in that accepts the node is one more implementation of it.
  void choose_plugin(NodeId id) {
    std::vector<std::string> offers;
    std::vector<Claim> claims;
    for (int index = 0; index < std::ssize(providers_); ++index) {
      const Provider& provider = providers_[index];
      if (provider.takes_regions) continue;
      std::optional<Unit> unit;
      for (const Chain& chain : provider.chains)
        unit = unit ? unit : accepted_match(provider, chain, id);
      if (!unit && !accepts(provider, {id})) continue;
      offers.push_back(provider.name());
      claims.push_back({unit.value_or(Unit{id}), index});
    }
    if (offers.empty() || chooser_ == nullptr) return;
    // Records know a convolution in the layout in which generated code would compute it.
    const Unit alone{id};
    const Graph native = restate_convolutions(make_region(graph_, {&alone, 1}).inner_graphs[0]);
    const Node& restated = *std::ranges::find(native.nodes(), node(id).op, &Node::op);
    const Choice choice = chooser_->choose_plugin(native, restated, offers);
    if (!choice.plugin) return note(id, choice.reason);
    claims[*choice.plugin].reason = choice.reason;
    claim(claims[*choice.plugin]);
  }

  /// With one for each node that nobody took, in an order in which they can run.
  std::vector<Claim> list_claims() {
    std::vector<bool> taken(count_);
    for (const auto& [last, claim] : claims_) {
      for (const NodeId id : claim.nodes) taken[id] = true;
    }
    std::vector<Claim> claims;
    for (NodeId id = 0; id < count_; ++id) {
      if (!taken[id]) claims.push_back({{id}});
      if (claims_.contains(id)) claims.push_back(claims_.at(id));
    }
    return claims;
  }

  /// No value carries a size or the outcome of a check, so all that follows waits for those.
  std::vector<Mergeable> dependences(const std::vector<Claim>& claims) const {
    std::vector<std::size_t> homes(count_);
    std::vector<Mergeable> vertices;
    std::vector<std::size_t> barrier;
    for (const Claim& claim : claims) {
      const bool merges = claim.provider >= 0 && providers_[claim.provider].takes_regions;
      Mergeable vertex{merges ? claim.provider : -1, {}, barrier};
      for (const NodeId id : claim.nodes) {
        homes[id] = vertices.size();
        for (const ValueId input : node(id).inputs) {
          const NodeId maker = graph_[input].producer;
          if (maker != no_node && homes[maker] != homes[id]) vertex.inputs.push_back(homes[maker]);
        }
      }
      const Node& first = node(claim.nodes[0]);
      if (!first.op->define && (first.is("check") || !first.attrs.exprs("symbols").empty()))
        barrier = {vertices.size()};
      vertices.push_back(std::move(vertex));
    }
    return vertices;
  }

  Node partitioned_inside(Node outer) {
    if (!outer.is("if") && !outer.is("loop")) return outer;
    std::vector<bool> inputs;
    for (const ValueId input : outer.inputs)
      inputs.push_back(is_passed_whole(outer, inputs.size()) && foldable_[input]);
    for (Graph& body : outer.inner_graphs) {
      const Graph live = remove_dead_code(body);
      body = Partitioner(live, find_foldable(live, inputs, true), providers_, excluded_, refusals_,
                         chooser_)
                 .run();
    }
    return outer;
  }

  Graph rebuild(const std::vector<Claim>& claims) {
    Rewriter r(graph_);
    for (const std::vector<std::size_t>& cluster : merge_without_cycles(dependences(claims))) {
      const Claim& first = claims[cluster[0]];
      std::vector<Unit> units;
      std::vector<NodeId> nodes;
      for (const std::size_t member : cluster) {
        units.push_back(claims[member].nodes);
        nodes.insert(nodes.end(), units.back().begin(), units.back().end());
      }
      const auto only_moves = [&](NodeId id) {
        return node(id).is("reshape") || node(id).is("transpose") ||
               node(id).is("layout_transform");
      };
      const Provider* provider = first.provider >= 0 ? &providers_[first.provider] : nullptr;
      // Generated code folds a move into its neighbours, which beats any copy.
      if (provider == nullptr || (provider->plugin && std::ranges::all_of(nodes, only_moves))) {
        for (const NodeId id : nodes) r.copy(partitioned_inside(node(id)), r.operands(node(id)));
        continue;
      }
      Node region = make_region(graph_, units);
      region.attrs["library"] = provider->name();
      region.attrs["path"] = provider->plugin ? provider->plugin->path : "";
      region.attrs["reason"] = first.reason;
      r.copy(region, r.operands(region));
    }
    return r.finish();
  }

  const Graph& graph_;
  const Chooser* chooser_;
  std::span<const Provider> providers_;
  std::span<const std::string> excluded_;
  Refusals& refusals_;
  std::vector<bool> foldable_;
  NodeId count_;
  std::vector<bool> available_;     ///< By node: whether it could still be handed over.
  std::map<NodeId, Claim> claims_;  ///< By last node.
};

}  // namespace

Graph partition(const Graph& graph, std::span<const Provider> providers,
                std::span<const std::string> excluded, Refusals& refusals, const Chooser* chooser) {
  const Graph live = remove_dead_code(graph);
  return Partitioner(live, find_foldable(live), providers, excluded, refusals, chooser).run();
}

}  // namespace tw
