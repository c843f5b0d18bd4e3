// Looking values up in a small table, with shuffles in place of a load for each lane.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "target/target.h"

namespace tw {

/// `indices` is a vector of bytes, and `table` has 256 bytes. Null if the target has no instruction
/// for it.
llvm::Value* emit_look_up(llvm::IRBuilder<>& b, llvm::Value* table, llvm::Value* indices,
                          const Target& target);

/// The entries at `places`, which are 32 bits wide, among the `count` at `table`. They are picked
/// from registers. Null if those would be too many, or the target has no such instruction.
llvm::Value* emit_pick(llvm::IRBuilder<>& b, llvm::Type* element, llvm::Value* table,
                       std::int64_t count, llvm::Value* places, const Target& target);

}  // namespace tw
