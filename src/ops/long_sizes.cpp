// Keeps the formulas of sizes short.
#include <numeric>
#include <utility>

#include "graph/structure.h"
#include "ir/simplify.h"
#include "ops/open_graph.h"
#include "ops/ops.h"

namespace tw {
namespace {

// A symbol hides how its formula relates to others, so both are beyond what usual networks reach.
constexpr int max_atom_depth = 20;
constexpr std::size_t max_size_terms = 15;

/// Nothing can be proved of a size that is computed in floats, so that is named much sooner.
constexpr int max_real_depth = 8;

/// The name keeps the bounds of the formula.
Expr name_of(OpenGraph& inner, const Expr& formula, const std::vector<std::string>& sources) {
  Expr& name = inner.names[formula];
  if (name.defined()) return name;
  const Range range = Facts().range(formula);
  const bool is_bounded = std::abs(range.min) < max_size;
  const Expr symbol = is_bounded ? size_variable("size") : variable("value");
  const std::int64_t shift = is_bounded ? range.min : 0;
  add_name_sizes(inner.graph, {symbol}, {simplify(formula - shift)}, sources);
  return name = std::abs(range.max) < max_size ? min(symbol + shift, range.max) : symbol + shift;
}

bool is_long_real(const Expr& expr) {
  return expr->kind == Kind::Cast && expr.dtype() == DType::Int64 &&
         is_float(expr->args[0].dtype()) && expr->depth > max_real_depth;
}

/// Sizes that differ by a constant or by a factor get the same symbol.
Expr shortened(OpenGraph& inner, Expr size, const std::vector<std::string>& sources) {
  size = simplify(transform(size, [&](const Expr& part) {
    return is_long_real(part) ? name_of(inner, part, sources) : part;
  }));
  ExprMap<Expr> names;
  for (const Expr& atom : Polynomial(size).atoms()) {
    if (atom->depth > max_atom_depth) names[atom] = name_of(inner, atom, sources);
  }
  if (!names.empty()) {
    const Polynomial terms(std::exchange(size, 0));
    for (Polynomial::Term term : terms.terms()) {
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
    if (size->depth <= max_real_depth) continue;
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
