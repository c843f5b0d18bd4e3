#pragma once

#include "ir/facts.h"
#include "ir/stmt.h"

namespace tw {

/// Simplifies expressions under one set of facts, and remembers its results.
class Simplifier {
 public:
  explicit Simplifier(Facts facts = {}) : facts_(std::move(facts)) {}

  Expr operator()(const Expr& expr);
  bool can_prove(const Expr& condition) { return is_constant((*this)(condition), 1); }

  const Facts& facts() const { return facts_; }
  Simplifier inside_loop(const Expr& variable, const Expr& extent) const;
  Simplifier assuming(const Expr& condition, bool holds = true) const;

 private:
  struct Division {
    Polynomial quotient, remainder;
  };

  Expr rewrite(const Expr& expr);
  Expr comparison(const Expr& expr);
  Division divide(const Polynomial& x, const Polynomial& divisor);
  Division divide_by_constant(const Polynomial& x, std::int64_t divisor);
  Polynomial recombine(Polynomial p);

  Facts facts_;
  ExprMap<Expr> done_;
};

/// May replace a loop by its own simplified form. Null declines.
using LoopRule = std::function<Stmt(const Stmt& loop, Simplifier&)>;

Stmt simplify(const Stmt& stmt, Simplifier& simplifier, const LoopRule& rule);

}  // namespace tw
