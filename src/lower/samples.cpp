#include "lower/samples.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tw {
namespace {

constexpr int count = 8;
constexpr std::int64_t open_size = 1024;

std::optional<std::int64_t> value_at(const Expr& expr, const ExprMap<Expr>& point) {
  if (expr->reads_memory) return {};
  return as_integer(transform(expr, [&](const Expr& node) {
    if (node->kind != Kind::Var || node.dtype() != DType::Int64) return node;
    const auto found = point.find(node);
    return found == point.end() ? integer(DType::Int64, open_size) : found->second;
  }));
}

}  // namespace

Samples::Samples(const std::vector<Stmt>& around) : points_(count) {
  for (int i = 0; i < count; ++i) {
    // Irrational steps do not fall in with the rows of a fused loop.
    double place = i * std::numbers::phi;
    for (const Stmt& stmt : around) {
      std::int64_t value = value_at(stmt->value, points_[i]).value_or(0);
      if (stmt->kind == StmtKind::For) {
        place = std::fmod(place + std::numbers::sqrt2, 1.0);
        value = static_cast<std::int64_t>(place * static_cast<double>(value));
      }
      points_[i][stmt->variable] = integer(DType::Int64, value);
    }
  }
}

bool Samples::mostly_keep(const std::vector<Expr>& margins) const {
  const auto keeps = [&](const ExprMap<Expr>& point) {
    return std::ranges::all_of(margins, [&](const Expr& m) { return value_at(m, point) >= 0; });
  };
  return 4 * std::ranges::count_if(points_, keeps) >= 3 * std::ssize(points_);
}

}  // namespace tw
