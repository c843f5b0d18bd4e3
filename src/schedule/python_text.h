// The variables and formulas of a schedule that is printed as Python.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "ir/expr.h"

namespace tw {

/// The local variables of one function.
class PythonNames {
 public:
  PythonNames();

  /// A new identifier that is like `wanted`, which may be any bytes, or else like `role`.
  std::string fresh(std::string_view wanted, std::string_view role);

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> counts_;
};

/// Writes formulas so that Python builds the same ones. A part that is long, or that they share,
/// goes to a variable first.
class PythonFormulas {
 public:
  /// Gives a variable that holds the value of the text.
  using Assign = std::function<std::string(const std::string& text)>;
  using NameSymbol = std::function<std::string(const Expr& symbol)>;

  /// `formulas` are all that will be printed.
  PythonFormulas(std::span<const Expr> formulas, NameSymbol name_symbol, Assign assign);

  std::string print(const Expr& formula) { return operand(formula, 0); }

  /// Whether any text has needed the module `te`.
  bool uses_te() const { return uses_te_; }

 private:
  std::string operand(const Expr& expr, int context);
  std::string node(const Expr& expr);
  std::string call(std::string_view function, std::span<const Expr> operands,
                   std::string more = {});
  std::string typed_constant(const Expr& constant);

  NameSymbol name_symbol_;
  Assign assign_;
  ExprMap<int> readers_;
  ExprMap<std::string> variables_;
  bool uses_te_ = false;
};

}  // namespace tw
