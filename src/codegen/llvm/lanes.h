#pragma once

#include <llvm/IR/DerivedTypes.h>
#include <llvm/IR/Value.h>

namespace tw {

/// 0 for a scalar.
inline int count_lanes(const llvm::Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector == nullptr ? 0 : static_cast<int>(vector->getNumElements());
}

}  // namespace tw
