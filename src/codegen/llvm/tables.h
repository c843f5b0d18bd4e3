// Looking bytes up in a table of 256, with shuffles in place of a load for each lane.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "target/target.h"

namespace tw {

/// `indices` is a vector of bytes. Null if the target has no instruction for it.
llvm::Value* emit_look_up(llvm::IRBuilder<>& b, llvm::Value* table, llvm::Value* indices,
                          const Target& target);

}  // namespace tw
