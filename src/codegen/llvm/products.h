// The products that CPUs have instructions of their own for.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "target/target.h"

namespace tw {

/// `Math::ScaleByFraction`, on scalars or vectors.
llvm::Value* emit_scale_by_fraction(llvm::IRBuilder<>& builder, llvm::Value* x, llvm::Value* y,
                                    const Target& target);

}  // namespace tw
