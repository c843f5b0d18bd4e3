#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/scopes.h"
#include "ir/stmt.h"
#include "target/target.h"

namespace tw {

constexpr const char* weights_symbol = "tw_weights";

/// Writes one LLVM function. The body of a vectorized loop is written once: what depends on its
/// variable becomes a vector, and a condition that does becomes a mask.
class Emitter {
 public:
  Emitter(llvm::Module& module, const Target& target, Facts facts = {});

  llvm::Function* emit(const Function& function);

 private:
  using Value = llvm::Value;
  using Action = llvm::function_ref<void()>;

  /// The conditions of the selects around the current expression. Null means true.
  struct Guard {
    Expr pure = true;  ///< Those that are pure and the same for all lanes.
    Value* uniform = nullptr;
    Value* lanes = nullptr;
  };

  /// An offset, as a part that all lanes share and a part that they do not.
  struct Access {
    Tensor tensor;
    Polynomial shared;
    Expr varying;
    std::vector<std::int64_t> deltas;  ///< Each lane's `varying`, if those are constants.
  };

  // statements.cpp
  llvm::Function* begin_function(const Function& function);
  llvm::BasicBlock* new_block(const char* name);
  Value* stack_memory(llvm::Type* type);
  void branch(Value* condition, Action then, Action otherwise = {});
  void statement(const Stmt& stmt);
  void scoped(const Stmt& stmt, Facts facts);
  void counted_loop(const Stmt& loop, Value* begin, Value* end);
  void while_loop(const Stmt& loop);
  void vector_loop(const Stmt& loop);
  void conditional(const Stmt& stmt);
  void masked(Value* mask, const Stmt& stmt);
  void allocation(const Stmt& stmt);

  // expressions.cpp
  bool varies(const Expr& expr);
  Value* value(const Expr& expr);
  Value* widened(const Expr& expr, int lanes);
  Value* compute(const Expr& expr);
  Value* compare_lanes(const Expr& comparison);
  Value* guarded(const Expr& condition, const Expr& expr, int lanes);
  Value* choice(const Expr& select);
  Value* requirement(const Expr& require);
  Value* both(Value* first, Value* second);

  // products.cpp
  Value* multiply_add(const Expr& expr);
  bool lies_in_lanes(const Expr& product, int rows);

  // memory.cpp
  Access access(const Tensor& tensor, const Expr& offset);
  llvm::Type* element_type(const Tensor& tensor);
  Value* pointer(const Tensor& tensor, const Polynomial& offset);
  Value* guarded_pointer(const Tensor& tensor, const Polynomial& offset, Value* condition);
  bool is_inside_stack(const Access& at);
  bool needs_no_mask(const Access& at);
  Value* load_column(const Access& at);
  Value* load(const Expr& load);
  Value* load_run(llvm::Type* element, Value* address, int count, Value* mask);
  Value* load_lanes(const Access& at, Value* mask, bool needs_guard);
  Value* load_apart(const Access& at, Value* mask);
  std::vector<Value*> lane_offsets(const Access& at);
  void store(const Stmt& store);
  bool store_interleaved(const std::vector<Stmt>& stores);
  void store_run(Value* data, Value* address, Value* mask);

  // calls.cpp
  Value* context_field(std::string_view name);
  Value* call_service(std::string_view name, std::vector<Value*> operands);
  Value* call(const Expr& call);
  void parallel_loop(const Stmt& loop);
  void allow_interruption(Value* turns);
  void report_fault(Value* failed, const Expr& require, std::span<Value* const> values,
                    Value* failed_lanes);

  llvm::Module& module_;
  llvm::LLVMContext& llvm_;
  const Target& target_;
  llvm::IRBuilder<> b_;
  Scopes scopes_;
  llvm::Function* function_ = nullptr;
  Value* context_ = nullptr;
  Value* thread_ = nullptr;
  std::vector<Tensor> own_scratch_;  ///< What lies in the scratch memory of this thread alone.

  Expr lane_;      ///< The variable of the vectorized loop around the current point.
  int lanes_ = 0;  ///< Its extent, or 0.
  Value* active_ =
      nullptr;  ///< The lanes that run the current statement: at least one. Null is all.
  Guard guard_;
  std::vector<std::uint64_t> vector_lets_;  ///< The variables that have a value for each lane.
};

}  // namespace tw
