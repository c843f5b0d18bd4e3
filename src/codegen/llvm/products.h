// The products of integers that CPUs have instructions of their own for.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/expr.h"
#include "target/target.h"

namespace tw {

/// One of the functions of `Math` that take two `Int32`, on scalars or vectors.
llvm::Value* emit_product(llvm::IRBuilder<>& builder, Math function, llvm::Value* x, llvm::Value* y,
                          const Target& target);

/// `total + term`, in one instruction if `term` is a dot product that can accumulate.
llvm::Value* emit_accumulation(llvm::IRBuilder<>& builder, llvm::Value* total, llvm::Value* term);

}  // namespace tw
