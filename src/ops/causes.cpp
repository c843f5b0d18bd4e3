// Traces something that is unknown when compiling back to the inputs that the user could fix.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ops/open_graph.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

[[noreturn]] void refuse(std::string_view what, const Causes& causes) {
  std::vector<std::string> options;
  for (const auto& name : causes.values)
    options.push_back("--constant " + quote(name) + "=FILE.npy");
  for (const auto& name : causes.shapes) options.push_back("--shape " + quote(name) + "=SIZES");
  throw Unsupported(fmt::format(
      "{} must be known when compiling{}", what,
      options.empty() ? "" : ", but depends on an input; fix it with " + join(options, " and ")));
}

}  // namespace

Causes Composer::causes(Terms terms, Exprs formulas) const {
  Causes causes;
  std::set<std::pair<const OpenGraph*, ValueId>> seen;
  std::set<std::uint64_t> seen_symbols;
  const auto follow_node = [&](OpenGraph* inner, const Node& node) {
    for (const ValueId input : node.inputs) terms.push_back({inner, input});
    for (const auto& [name, attr] : node.attrs) {
      const auto* exprs = std::get_if<Exprs>(&attr);
      if (exprs != nullptr) formulas.insert(formulas.end(), exprs->begin(), exprs->end());
    }
  };
  const auto follow_symbol = [&](const Expr& symbol) {
    if (symbol->kind != Kind::Var || !seen_symbols.insert(symbol->id).second) return;
    const Graph& model = inner_graphs_[0]->graph;
    for (const ValueId input : model.inputs()) {
      if (is_among(symbol, model[input].shape)) causes.shapes.insert(model[input].name);
    }
    for (const auto& inner : inner_graphs_) {
      for (const Node& node : inner->graph.nodes()) {
        const bool binds = !node.op->define && node.attrs.contains("symbols");
        if (binds && is_among(symbol, node.attrs.exprs("symbols"))) follow_node(inner.get(), node);
      }
    }
  };
  while (!terms.empty() || !formulas.empty()) {
    for (const Expr& formula : std::exchange(formulas, {})) visit(formula, follow_symbol);
    for (const Term& term : std::exchange(terms, {})) {
      OpenGraph* inner = term.inner_;
      if (term.value().constant || !seen.insert({inner, term.id_}).second) continue;
      if (const Node* node = inner->graph.producer(term.id_)) {
        follow_node(inner, *node);
      } else if (inner->parent == nullptr) {
        causes.values.insert(term.value().name);
      } else {
        const std::vector<ValueId>& inputs = inner->graph.inputs();
        const auto position = std::ranges::find(inputs, term.id_) - inputs.begin();
        terms.push_back({inner->parent, inner->arguments[position]});
      }
    }
  }
  for (const std::string& name : causes.values) causes.shapes.erase(name);
  return causes;
}

void Composer::refuse_unknown(std::string_view what, const Term& term) const {
  refuse(what, causes({term}, {}));
}

void Composer::refuse_unknown(std::string_view what, const Expr& formula) const {
  refuse(what, causes({}, {formula}));
}

}  // namespace tw
