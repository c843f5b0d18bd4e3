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

/// The function of type `abi::Entry` that carries out a program. `symbols` are those that the
/// caller gives, in order.
Function make_entry(const Program& program, const MemoryPlan& memory,
                    const std::map<const Action*, Callee>& callees, const Exprs& symbols);

}  // namespace tw
