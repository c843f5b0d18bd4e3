// Keeps the formulas of sizes short.
#include <numeric>

#include "graph/structure.h"
#include "ir/simplify.h"
#include "ops/open_graph.h"
#include "ops/ops.h"

namespace tw {
namespace {

// A symbol hides how its formula relates to others, so both are beyond what usual networks reach.
constexpr int max_atom_depth = 20;
constexpr std::size_t max_size_terms = 15;

/// The symbol keeps the lower bound of the formula.
Expr name_of(OpenGraph& inner, const Expr& formula, const std::vector<std::string>& sources) {
  Expr& name = inner.names[formula];
  if (name.defined()) return name;
  const std::int64_t least = Facts().range(formula).min;
  const bool is_bounded = std::abs(least) < max_size;
  const Expr symbol = is_bounded ? size_variable("size") : variable("value");
  const std::int64_t shift = is_bounded ? least : 0;
  add_name_sizes(inner.graph, {symbol}, {simplify(formula - shift)}, sources);
  return name = symbol + shift;
}

/// Sizes that differ by a constant or by a factor get the same symbol.
Expr shortened(OpenGraph& inner, Expr size, const std::vector<std::string>& sources) {
  ExprMap<Expr> names;
  for (const Expr& atom : Polynomial(size).atoms()) {
    if (atom->depth > max_atom_depth) names[atom] = name_of(inner, atom, sources);
  }
  if (!names.empty()) {
    const Polynomial whole(size);
    size = 0;
    for (Polynomial::Term term : whole.terms()) {
      for (Expr& atom : term.atoms) atom = names.contains(atom) ? names.at(atom) : atom;
      size = size + product(term.atoms) * term.coefficient;
    }
    size = simplify(size);
  }
  const Polynomial whole(size);
  const Polynomial varying = whole - whole.constant_term();
  if (varying.terms().size() <= max_size_terms) return size;
  std::int64_t factor = 0;
  for (const Polynomial::Term& term : varying.terms()) factor = std::gcd(factor, term.coefficient);
  const Expr name = name_of(inner, varying.divide(factor).first.to_expr(), sources);
  return simplify(name * factor + whole.constant_term());
}

}  // namespace

ValueId name_long_sizes(OpenGraph& inner, ValueId value, const std::vector<std::string>& sources) {
  TensorType type = inner.graph[value];
  for (Expr& size : type.shape) {
    if (static_cast<std::size_t>(size->depth) <= max_size_terms) continue;
    const Expr name = shortened(inner, size, sources);
    if (same(name, size)) continue;
    inner.facts.assume(name >= (inner.composer->proves(size >= 1) ? 1 : 0));
    size = name;
  }
  if (same(type.shape, inner.graph[value].shape)) return value;
  return inner.graph.append({.op = find_op("reshape"),
                             .attrs = {{"shape", type.shape}},
                             .inputs = {value},
                             .sources = sources,
                             .pattern = Pattern::View},
                            {&type, 1})[0];
}

}  // namespace tw
