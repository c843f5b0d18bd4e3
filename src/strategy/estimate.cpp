#include "strategy/estimate.h"

#include <algorithm>

#include "ir/facts.h"
#include "schedule/state.h"

namespace tw {
namespace {

constexpr double ample_size = 128;

/// What a division or a function such as `exp` costs, in additions.
constexpr std::int64_t slow_operation = 12;

std::int64_t count_operations(const Expr& value, ExprMap<bool>& seen) {
  if (value->args.empty() || !seen.emplace(value, true).second) return 0;
  std::int64_t count = value->kind == Kind::Math || value->kind == Kind::Div ? slow_operation : 1;
  if (!value->reads_memory && (!is_float(value.dtype()) || value->kind == Kind::Cast)) count = 0;
  for (const Expr& arg : value->args) count += count_operations(arg, seen);
  return count;
}

/// Nothing that is open counts against a size, since it may be small where the rest is not.
double ample(const Expr& size, ExprMap<double>& known) {
  if (const auto number = as_number(size)) return *number;
  if (const auto found = known.find(size); found != known.end()) return found->second;
  const auto operand = [&](int i) { return ample(size->args[i], known); };
  double value = 0;
  if (size->kind == Kind::Div) value = operand(0) / std::max(operand(1), 1.0);
  if (size->kind == Kind::Min) value = std::min(operand(0), operand(1));
  if (size->kind == Kind::Max) value = std::max(operand(0), operand(1));
  if (size->kind >= Kind::Add && size->kind <= Kind::Mul) {
    const Polynomial polynomial(size);
    for (const Polynomial::Term& term : polynomial.terms()) {
      auto part = static_cast<double>(term.coefficient);
      for (const Expr& atom : term.atoms) part = std::max(part, 0.0) * ample(atom, known);
      value += part;
    }
  }
  const auto most = static_cast<double>(Facts().range(size).max);
  return known[size] = std::max(value, std::min(most, ample_size));
}

}  // namespace

std::int64_t typical(const Expr& size) {
  ExprMap<double> known;
  return static_cast<std::int64_t>(std::clamp(ample(size, known), 1.0, 0x1p40));
}

std::int64_t with_symbols_at(const Expr& size, std::int64_t symbol) {
  const Expr value = transform(size, [&](const Expr& node) {
    return node->kind == Kind::Var ? integer(node.dtype(), symbol) : node;
  });
  return std::clamp<std::int64_t>(as_integer(value).value_or(symbol), 1, 1L << 40);
}

std::int64_t count_operations(const Expr& value) {
  ExprMap<bool> seen;
  return count_operations(value, seen);
}

Expr count_flops(const std::vector<Tensor>& outputs) {
  Expr total = 0;
  for (const Tensor& stage : te::stages_of(outputs)) {
    const Definition& definition = *stage->definition;
    if (definition.body) continue;
    Expr points = product(stage.shape());
    std::int64_t operations = 0;
    visit(definition.value, [&](const Expr& node) {
      const bool arithmetic =
          (node->kind >= Kind::Add && node->kind <= Kind::Max) || node->kind == Kind::Math;
      if (arithmetic && is_float(node.dtype())) ++operations;
    });
    if (definition.reduction) {
      if (is_float(stage.dtype())) ++operations;
      for (const Expr& axis : definition.reduction->axes) points = points * axis->extent;
    }
    if (total->depth < max_expr_depth / 2) total = total + points * operations;
  }
  return total;
}

double count_points(const Definition& definition) {
  double points = 1;
  for (const Expr& axis : all_axes(definition))
    points *= static_cast<double>(typical(axis->extent));
  return points;
}

}  // namespace tw
