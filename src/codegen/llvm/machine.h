#pragma once

#include <memory>

#include "target/target.h"

namespace llvm {
class TargetMachine;
}

namespace tw {

/// One machine serves one thread at a time.
std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target, bool optimize);

}  // namespace tw
