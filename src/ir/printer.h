#pragma once

#include <map>
#include <string>

#include "ir/stmt.h"

namespace tw {

/// Writes expressions and statements as text, giving distinct variables and tensors distinct names.
class Printer {
 public:
  /// An anonymous printer numbers variables and tensors in order of appearance, so that its text
  /// depends on structure alone.
  explicit Printer(bool anonymous = false) : anonymous_(anonymous) {}

  /// A large part that appears twice is written once, as `(%1 = part)`, and then as `%1`.
  std::string print(const Expr& expr);
  std::string print(std::span<const Expr> exprs);
  std::string print(const Stmt& stmt, int indent = 0);

  const std::string& name(const Tensor& tensor) { return name(tensor->id, tensor.name()); }
  std::string declare(const Tensor& tensor);

 private:
  const std::string& name(std::uint64_t id, const std::string& wanted);
  std::string operand(const Expr& expr, int context);
  std::string operands(std::span<const Expr> exprs);
  std::string node(const Expr& expr);

  bool anonymous_;
  std::map<std::uint64_t, std::string> names_;
  std::map<std::string, int> taken_;
  ExprMap<int> readers_, labels_;
};

}  // namespace tw
