// Operations on values that have been computed already. Each works on scalars and vectors alike.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/facts.h"
#include "target/target.h"

namespace tw {

/// The type in registers, which is a vector unless `lanes` is 0. A 16-bit float is just its bits.
llvm::Type* llvm_type(llvm::LLVMContext& context, DType type, int lanes = 0);

llvm::Constant* llvm_constant(llvm::LLVMContext& context, const Expr& constant);

/// Any node that is a function of its operands' values alone.
llvm::Value* emit_operation(llvm::IRBuilder<>& builder, const Expr& expr,
                            llvm::ArrayRef<llvm::Value*> operands, const Facts& facts,
                            const Target& target);

}  // namespace tw
