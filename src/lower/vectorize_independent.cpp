#include <algorithm>

#include "ir/facts.h"
#include "lower/lower.h"

namespace tw {
namespace {

constexpr std::int64_t strip_lanes = 16;

/// The check of a store's index counts as part of it.
bool only_stores(const Stmt& stmt) {
  const bool checks = stmt->kind == StmtKind::If && stmt->value->kind == Kind::Require;
  return stmt->kind == StmtKind::Store || ((stmt->kind == StmtKind::Block || checks) &&
                                           std::ranges::all_of(stmt->body, only_stores));
}

}  // namespace

Stmt vectorize_independent(const Stmt& stmt) {
  if (stmt->kind != StmtKind::For || stmt->loop != LoopKind::Independent ||
      !only_stores(stmt->body[0]) || !is_index(stmt->value)) {
    return map_children(stmt, {}, vectorize_independent);
  }
  const Expr strip = size_variable("strip");
  const Expr lane = size_variable("lane");
  const auto lanes_from = [&](const Expr& first, const Stmt& body) {
    return for_loop(lane, strip_lanes, substitute(body, {{stmt->variable, first + lane}}),
                    LoopKind::Vectorized);
  };
  const Stmt& body = stmt->body[0];
  const Expr extent = max(stmt->value, 0);
  const Expr strips = extent / strip_lanes;
  const Expr rest = extent % strip_lanes;
  return block({for_loop(strip, strips, lanes_from(strip * strip_lanes, body)),
                if_then(rest > 0, lanes_from(strips * strip_lanes, if_then(lane < rest, body)))});
}

}  // namespace tw
