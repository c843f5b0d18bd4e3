// Functions of the C library, which take one lane at a time.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/expr.h"

namespace tw {

bool is_library_call(const Expr& expr);

llvm::Value* emit_library_call(llvm::IRBuilder<>& builder, const Expr& call,
                               llvm::ArrayRef<llvm::Value*> operands);

/// `usual` in the lanes where `is_usual`, and the call elsewhere. A branch skips the call unless
/// some lane needs it, so the builder must be at the end of its block.
llvm::Value* emit_rare_call(llvm::IRBuilder<>& builder, const Expr& call,
                            llvm::ArrayRef<llvm::Value*> operands, llvm::Value* is_usual,
                            llvm::Value* usual);

}  // namespace tw
