#include "ir/simplifier.h"
#include "lower/lower.h"

namespace tw {
namespace {

/// The most copies of one statement, over all the unrolled loops around it.
constexpr std::int64_t max_copies = 1024;

Stmt unroll(const Stmt& stmt, Simplifier simplifier, std::int64_t copies);

/// The most iterations that do anything, given the guard that may be around the whole body.
std::optional<std::int64_t> useful_extent(const Stmt& loop, const Expr& extent, Facts facts) {
  const auto most = facts.upper_bound(extent);
  const Stmt& body = loop->body[0];
  if (!most || body->kind != StmtKind::If || !is_empty(body->body[1])) return most;
  facts.enter_loop(loop->variable, extent);
  facts.assume(Simplifier(facts)(body->value));
  return std::min(*most, facts.upper_bound(loop->variable + 1).value_or(*most));
}

/// Null leaves a loop to the simplifier.
Stmt unroll_loop(const Stmt& loop, Simplifier& simplifier, std::int64_t copies) {
  const bool vector = loop->loop == LoopKind::Vectorized;
  if (!vector && loop->loop != LoopKind::Unrolled) return nullptr;
  const Expr extent = simplifier(loop->value);
  const auto most = useful_extent(loop, extent, simplifier.facts());
  if (!most || most > (vector ? max_lanes : max_copies / copies)) {
    return unroll(for_loop(loop->variable, extent, loop->body[0]), simplifier, copies);
  }
  const bool exact = as_integer(extent).has_value();
  const Stmt body = exact ? loop->body[0] : if_then(loop->variable < extent, loop->body[0]);
  if (vector) {
    if (as_integer(extent) == most) return nullptr;
    return unroll(for_loop(loop->variable, *most, body, loop->loop), simplifier, copies);
  }
  std::vector<Stmt> statements;
  for (std::int64_t i = 0; i < *most; ++i) {
    statements.push_back(unroll(body, simplifier.fixing(loop->variable, i), copies * *most));
  }
  return block(statements);
}

Stmt unroll(const Stmt& stmt, Simplifier simplifier, std::int64_t copies) {
  return simplify(stmt, simplifier,
                  [=](const Stmt& loop, Simplifier& at) { return unroll_loop(loop, at, copies); });
}

}  // namespace

Stmt unroll(const Stmt& stmt) { return unroll(stmt, Simplifier(), 1); }

}  // namespace tw
