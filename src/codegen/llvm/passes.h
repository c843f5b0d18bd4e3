#pragma once

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace tw {

/// All the optimisation that a kernel gets before its instructions are selected.
void run_passes(llvm::Module& module, llvm::TargetMachine& machine);

}  // namespace tw
