#include <unordered_set>

#include "ir/expr.h"

namespace tw {
namespace {

Expr transform(const Expr& expr, const ExprFunction& function, ExprMap<Expr>& done) {
  if (expr->args.empty()) return function(expr);
  if (const auto found = done.find(expr); found != done.end()) return found->second;
  Expr result = function(
      map_children(expr, [&](const Expr& child) { return transform(child, function, done); }));
  done.emplace(expr, result);
  return result;
}

void visit(const Expr& expr, const std::function<void(const Expr&)>& function,
           std::unordered_set<Expr, SameExpr, SameExpr>& seen) {
  if (!seen.insert(expr).second) return;
  for (const Expr& arg : expr->args) visit(arg, function, seen);
  function(expr);
}

}  // namespace

Expr map_children(const Expr& expr, const ExprFunction& function) {
  std::vector<Expr> args;
  args.reserve(expr->args.size());
  bool changed = false;
  for (const Expr& arg : expr->args) {
    args.push_back(function(arg));
    changed = changed || args.back().operator->() != arg.operator->();
  }
  return changed ? with_args(expr, std::move(args)) : expr;
}

Expr transform(const Expr& expr, const ExprFunction& function) {
  ExprMap<Expr> done;
  return transform(expr, function, done);
}

void visit(const Expr& expr, const std::function<void(const Expr&)>& function) {
  std::unordered_set<Expr, SameExpr, SameExpr> seen;
  visit(expr, function, seen);
}

Expr substitute(const Expr& expr, const ExprMap<Expr>& replacements) {
  return transform(expr, [&](const Expr& node) {
    const auto found = replacements.find(node);
    return found == replacements.end() ? node : cast(node.dtype(), found->second);
  });
}

Expr substitute(const Expr& expr, std::span<const Expr> from, std::span<const Expr> to) {
  ExprMap<Expr> replacements;
  for (std::size_t i = 0; i < from.size(); ++i) replacements.emplace(from[i], to[i]);
  return substitute(expr, replacements);
}

bool uses(const Expr& expr, const Expr& variable) {
  bool found = false;
  visit(expr, [&](const Expr& node) { found = found || same(node, variable); });
  return found;
}

}  // namespace tw
