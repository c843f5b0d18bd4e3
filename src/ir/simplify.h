#pragma once

#include <memory>

#include "ir/expr.h"
#include "ir/stmt.h"

namespace tw {

/// Brings index arithmetic to a normal form, in which equal sizes usually are the `same`, and
/// decides what the ranges of the variables decide. It changes no floating-point result.
Expr simplify(const Expr& expr);
std::vector<Expr> simplify(std::span<const Expr> exprs);

/// Also uses the ranges of loops and the conditions of branches, and drops what cannot run.
Stmt simplify(const Stmt& stmt);

/// True only if `condition` certainly holds.
bool can_prove(const Expr& condition);

}  // namespace tw
