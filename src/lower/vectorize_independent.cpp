#include "ir/facts.h"
#include "lower/lower.h"

namespace tw {
namespace {

constexpr std::int64_t strip_lanes = 16;

}  // namespace

Stmt vectorize_independent(const Stmt& stmt) {
  if (stmt->kind != StmtKind::For || stmt->loop != LoopKind::Independent ||
      stmt->body[0]->kind != StmtKind::Store || !is_index(stmt->value)) {
    return map_children(stmt, {}, vectorize_independent);
  }
  const Expr strip = size_variable("strip");
  const Expr lane = size_variable("lane");
  const Stmt body = substitute(if_then(stmt->variable < stmt->value, stmt->body[0]),
                               {{stmt->variable, strip * strip_lanes + lane}});
  return for_loop(strip, ceil_div(stmt->value, strip_lanes),
                  for_loop(lane, strip_lanes, body, LoopKind::Vectorized));
}

}  // namespace tw
