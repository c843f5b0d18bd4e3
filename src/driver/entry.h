#pragma once

#include <map>

#include "driver/memory_plan.h"
#include "ir/stmt.h"

namespace tw {

/// How to call the kernel of one action.
struct Callee {
  std::int64_t index = 0;  ///< In the metadata.
  std::string function;
  Exprs symbols;
  Expr scratch_bytes;
  bool may_fault = false;
  std::int64_t region = 0;  ///< For a plug-in's region, its index in the metadata.
};

/// A size that the caller gives. One that repeats an earlier symbol must equal it.
struct GivenSize {
  Expr symbol;
  std::string input;
  std::size_t axis = 0;
};

/// The function of type `abi::Entry` that carries out a program. `outputs` are the names of those.
Function make_entry(const Program& program, const MemoryPlan& memory,
                    const std::map<const Action*, Callee>& callees,
                    const std::vector<GivenSize>& sizes, const std::vector<std::string>& outputs);

}  // namespace tw
