#pragma once

#include <llvm/IR/IRBuilder.h>

#include <array>
#include <deque>

#include "ir/facts.h"
#include "ir/stmt.h"

namespace tw {

/// What an expression depends on.
struct Traits {
  std::vector<std::uint64_t> names;  ///< The ids of its variables and tensors, sorted.
  std::uint64_t reads = 0;           ///< The `Scopes` bits of the tensors that it loads from.
  bool needs_guard = false;          ///< It may fault where a select does not choose it.
  bool calls = false;

  /// It can be computed early, and where it is not needed.
  bool is_pure() const { return reads == 0 && !needs_guard && !calls; }
};

/// Knows which LLVM values exist at the current point of a function. Each expression is computed
/// once while it stays valid, and a pure one before every loop that it does not depend on.
class Scopes {
 public:
  using Make = llvm::function_ref<llvm::Value*()>;

  Scopes(llvm::IRBuilder<>& builder, Facts facts);

  /// `before` is the branch into the loop.
  void enter_loop(llvm::Instruction* before, Facts facts);
  void enter_block(Facts facts);
  void enter_guard();  ///< For one side of a select, which has no block of its own.
  void leave();
  const Facts& facts() const { return scopes_[nearest_block()].facts; }

  /// Variables and tensors are bound by id, in the current scope.
  void bind(std::uint64_t id, llvm::Value* value);
  void unbind(std::uint64_t id) { bindings_.erase(id); }
  llvm::Value* lookup(std::uint64_t id) const;

  const Traits& traits(const Expr& expr);

  /// The scope of the innermost name in `expr`.
  int level(const Expr& expr);

  /// The value of `expr` as a vector of `lanes`, or as a scalar if that is 0.
  llvm::Value* get(const Expr& expr, int lanes, Make make);

  /// Forgets what was loaded from anything that `stmt` may write.
  void note_writes(const Stmt& stmt);
  void note_call();

 private:
  struct Known {
    llvm::Value* value;
    int lanes;
    std::uint64_t time;
  };
  struct Scope {
    Facts facts;
    llvm::Instruction* before_loop = nullptr;
    bool is_guard = false;
    ExprMap<Known> known;
  };
  struct Binding {
    llvm::Value* value;
    int scope;
  };

  /// Tensors share a bit only once there are more than 64.
  int bit_of(const Tensor& tensor);
  bool is_current(const Known& known, std::uint64_t reads) const;
  int nearest_block() const;

  llvm::IRBuilder<>& builder_;
  std::deque<Scope> scopes_;
  int top_ = 0;  ///< Below the last scope while a value is being hoisted.
  std::unordered_map<std::uint64_t, Binding> bindings_;
  ExprMap<Traits> traits_;
  std::unordered_map<std::uint64_t, int> bits_;
  std::array<std::uint64_t, 64> written_{};  ///< When each bit's tensors were last written.
  std::uint64_t time_ = 0;
};

}  // namespace tw
