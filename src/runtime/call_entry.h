#pragma once

#include <cstdint>

#include "runtime/abi.h"
#include "runtime/library.h"

namespace tw::runtime {

/// Calls the library's entry function, in the default floating-point mode on every thread. Throws
/// `InvalidModel` if its file has been overwritten, and `Interrupted` as `check_interrupt` does.
///
/// It may replace `context.reserve` and `context.parallel_for` by functions that an interruption
/// leaves with `longjmp`, so only generated code may call those.
std::int32_t call_entry(const Library& library, abi::Context& context, const void* const* inputs,
                        const std::int64_t* symbols);

}  // namespace tw::runtime
