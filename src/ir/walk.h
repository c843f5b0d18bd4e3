// Walks over many expressions at once. The copies of an unrolled loop share most of theirs.
#pragma once

#include "ir/stmt.h"

namespace tw {

/// As `transform` on each expression of a statement, but a node that they share is met once.
Stmt transform(const Stmt& stmt, const ExprFunction& function);

/// As `visit_exprs`, but what several expressions have in common is met once.
void visit_distinct(const Stmt& stmt, const std::function<void(const Expr&)>& function);

/// Whether `expr` holds any of the keys.
bool uses_any(const Expr& expr, const ExprMap<bool>& variables);
ExprMap<bool> as_set(std::span<const Expr> exprs);

}  // namespace tw
