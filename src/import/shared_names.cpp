#include "import/shared_names.h"

#include <algorithm>

#include "import/pair_state.h"
#include "ir/simplify.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// A group for each use of a name that has several. State is bound by name, so its names have one.
SizeGroups all_apart(const std::vector<DeclaredInput>& inputs, const ImportOptions& options) {
  std::map<std::string, std::vector<SizeGroups::key_type>> uses;
  std::set<std::string> whole{""};
  for (const DeclaredInput& input : inputs) {
    for (std::size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      const auto* name = std::get_if<std::string>(&(*input.shape)[axis]);
      if (name == nullptr) continue;
      uses[*name].emplace_back(input.name, axis);
      if (is_state(input.name, options) || options.dims.contains(*name)) whole.insert(*name);
    }
  }
  SizeGroups groups;
  for (const auto& [name, places] : uses) {
    if (places.size() < 2 || whole.contains(name)) continue;
    for (const auto& place : places) groups.emplace(place, static_cast<int>(groups.size()));
  }
  return groups;
}

/// Finds the sizes of one name that the checks of a graph equate.
class Joiner {
 public:
  Joiner(const Graph& graph, SizeGroups& groups) : groups_(groups) {
    std::map<std::string, Expr> first;
    for (const ValueId input : graph.inputs()) {
      const Value& value = graph[input];
      for (std::size_t axis = 0; axis < value.shape.size(); ++axis) {
        const Expr& size = value.shape[axis];
        if (size->kind != Kind::Var || !groups.contains({value.name, axis})) continue;
        places_[size] = {value.name, axis};
        namesakes_[size] = first.try_emplace(size->name, size).first->second;
      }
    }
  }

  /// Whether any groups have been joined.
  bool run(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      for (const Graph& inner : node.inner_graphs) run(inner);
      if (!node.is("check")) continue;
      visit(node.attrs.exprs("condition")[0], [&](const Expr& part) {
        if (part->kind == Kind::Eq && part->args[0].dtype() == DType::Int64)
          note(part->args[0], part->args[1]);
      });
    }
    return has_joined_;
  }

 private:
  /// Two sizes that must equal a third also equal each other.
  void note(const Expr& a, const Expr& b) {
    if (as_integer(a) || as_integer(b)) return;
    join(a, b);
    join(equals_.try_emplace(a, b).first->second, b);
    join(equals_.try_emplace(b, a).first->second, a);
  }

  void join(const Expr& a, const Expr& b) {
    if (same(a, b) || !can_prove(substitute(a == b, namesakes_))) return;
    ExprMap<Expr> first;
    visit(simplify(a - b), [&](const Expr& symbol) {
      if (!places_.contains(symbol)) return;
      const Expr& other = first.try_emplace(namesakes_.at(symbol), symbol).first->second;
      const int from = groups_.at(places_.at(symbol));
      const int to = groups_.at(places_.at(other));
      if (from == to) return;
      has_joined_ = true;
      for (auto& [place, group] : groups_) group = group == from ? to : group;
    });
  }

  SizeGroups& groups_;
  ExprMap<SizeGroups::key_type> places_;
  ExprMap<Expr> namesakes_, equals_;
  bool has_joined_ = false;
};

}  // namespace

Graph import_with_shared_names(const std::vector<DeclaredInput>& inputs,
                               const ImportOptions& options,
                               const std::function<Graph(const SizeGroups&)>& import) {
  constexpr int max_attempts = 4;
  SizeGroups groups = all_apart(inputs, options);
  for (int attempt = 0; attempt < max_attempts && !groups.empty(); ++attempt) {
    try {
      Graph graph = import(groups);
      if (!Joiner(graph, groups).run(graph)) return graph;
    } catch (const Error&) {
      break;
    }
  }
  return import({});
}

}  // namespace tw
