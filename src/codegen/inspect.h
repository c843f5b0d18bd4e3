// What the machine code of a kernel does in its loops. This header needs none of LLVM's.
#pragma once

#include <map>
#include <set>
#include <string>

#include "ir/stmt.h"
#include "target/target.h"

namespace tw {

/// One loop, without the loops inside it and without code that almost never runs. A vectorized loop
/// is no loop here, but part of the one around it.
struct LoopCode {
  /// The tensors whose lanes are loaded, or stored, each by itself. A name may have gained digits,
  /// and that of memory which the function allocates is empty or is "scratch".
  std::set<std::string> gathered, scattered;

  std::set<std::string> calls;  ///< To the C library.
  int divisions = 0;            ///< Of integers, by an instruction.
  int spills = 0, reloads = 0;  ///< Instructions that write, and read, a register's stack slot.
  int vector_moves = 0;         ///< Those of them that move 16 bytes or more.
};

struct CodeFacts {
  std::map<const StmtNode*, LoopCode> loops;  ///< Null stands for what is in no loop.
  std::set<std::string> intrinsics;           ///< LLVM's, anywhere in the function.
};

/// Compiles a kernel as `generate_code` does, and reads the result.
CodeFacts inspect_code(const Function& function, const Target& target);

}  // namespace tw
