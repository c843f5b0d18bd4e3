#pragma once

#include <functional>

namespace llvm {
class LLVMContext;
}

namespace tw {

/// Runs `action`, which uses LLVM, and throws `Unsupported` where LLVM would end the process.
/// LLVM's frames do not clean up after an exception, so the objects that it was working on must be
/// leaked and not destroyed.
void catch_llvm_failures(llvm::LLVMContext& context, const std::function<void()>& action);

}  // namespace tw
