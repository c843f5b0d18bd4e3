#include "strategy/estimate.h"

#include <algorithm>

#include "ir/facts.h"
#include "schedule/state.h"

namespace tw {
namespace {

constexpr std::int64_t typical_symbol = 128;

/// What a division or a function such as `exp` costs, in additions.
constexpr std::int64_t slow_operation = 12;

std::int64_t count_operations(const Expr& value, ExprMap<bool>& seen) {
  if (value->args.empty() || !seen.emplace(value, true).second) return 0;
  std::int64_t count = value->kind == Kind::Math || value->kind == Kind::Div ? slow_operation : 1;
  if (!value->reads_memory && (!is_float(value.dtype()) || value->kind == Kind::Cast)) count = 0;
  for (const Expr& arg : value->args) count += count_operations(arg, seen);
  return count;
}

std::int64_t with_symbols_at(const Expr& size, std::int64_t symbol) {
  const Expr value = transform(size, [&](const Expr& node) {
    return node->kind == Kind::Var ? integer(node.dtype(), symbol) : node;
  });
  return std::clamp<std::int64_t>(as_integer(value).value_or(symbol), 1, 1L << 40);
}

}  // namespace

std::int64_t typical(const Expr& size) { return with_symbols_at(size, typical_symbol); }

std::int64_t smallest(const Expr& size) { return with_symbols_at(size, 1); }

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
