#pragma once

#include <unordered_map>

#include "ir/stmt.h"
#include "tilewright/array.h"

namespace tw {

/// The reference for what expressions and statements mean. It runs every loop in order, throws
/// `InvalidInput` where a `require` fails, and throws an internal error at any access out of
/// bounds.
class Interpreter {
 public:
  void bind(const Expr& variable, Scalar value);
  void bind(const Tensor& tensor, Array array);

  /// Binds a tensor to new, zeroed memory.
  Array allocate(const Tensor& tensor);

  Scalar evaluate(const Expr& expr);
  void run(const Stmt& stmt);

 private:
  struct Remembered {
    std::uint64_t moment = 0;
    Scalar value;
  };

  Scalar value_of(const Expr& expr);
  Scalar compute(const Expr& expr);
  std::byte* locate(const Tensor& tensor, const Indices& indices);

  std::unordered_map<std::uint64_t, Scalar> variables_;
  std::unordered_map<std::uint64_t, Array> arrays_;
  ExprMap<Remembered> remembered_;  ///< Keeps shared parts from being evaluated twice.
  std::uint64_t moment_ = 0;
};

}  // namespace tw
