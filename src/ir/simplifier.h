#pragma once

#include "ir/facts.h"
#include "ir/stmt.h"

namespace tw {

/// Simplifies expressions under one set of facts, and remembers its results. One for an inner scope
/// leaves to the outer one whatever its own facts cannot affect, so that scopes share that work.
class Simplifier {
 public:
  explicit Simplifier(Facts facts = {});

  Expr operator()(const Expr& expr);
  bool can_prove(const Expr& condition) { return is_constant((*this)(condition), 1); }

  const Facts& facts() const;
  Simplifier inside_loop(const Expr& variable, const Expr& extent) const;
  Simplifier assuming(const Expr& condition, bool holds = true) const;

  /// Inside one copy of an unrolled loop.
  Simplifier fixing(const Expr& variable, std::int64_t value) const;

 private:
  struct Scope;

  /// A set of variables, several of which may share a bit.
  using Variables = std::uint64_t;

  struct Division {
    Polynomial quotient, remainder;
  };

  explicit Simplifier(std::shared_ptr<Scope> scope) : scope_(std::move(scope)) {}

  Simplifier inner(Facts facts, Variables affected) const;
  Variables variables_of(const Expr& expr) const;
  Variables affected_by(const Expr& condition) const;
  bool belongs_outside(const Expr& expr) const;
  Expr simplified(const Expr& expr);
  Expr rewrite(const Expr& expr);
  Expr comparison(const Expr& expr);
  Division divide(const Polynomial& x, const Polynomial& divisor);
  Division divide_by_constant(const Polynomial& x, std::int64_t divisor);
  Polynomial recombine(Polynomial p);

  std::shared_ptr<Scope> scope_;
};

/// May replace a loop by its own simplified form. Null declines.
using LoopRule = std::function<Stmt(const Stmt& loop, Simplifier&)>;

Stmt simplify(const Stmt& stmt, Simplifier& simplifier, const LoopRule& rule);

}  // namespace tw
