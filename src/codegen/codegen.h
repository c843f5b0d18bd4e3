// From lowered functions to machine code. This header needs none of LLVM's.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/stmt.h"
#include "target/target.h"

namespace tw {

/// Throws `InvalidInput`, offering the nearest name, at an unknown CPU, feature or option.
Target resolve_target(std::string_view text, std::string_view precision = "");

enum class CodeForm : std::uint8_t { Object, Llvm, Assembly };

/// Compiles to `int32_t name(abi::Context*, pointers..., scalars...)`. The entry function is
/// exported and hardly optimised; any other is hidden. Safe to call from several threads.
///
/// A `Call` names one of these:
/// - "context.FIELD": a field of `abi::Context`, which is called if the `Call` has operands;
/// - "thread": the index of the thread, inside a parallel loop;
/// - "weights": the address of the library's weights;
/// - "copy": `memcpy`;
/// - any other function of the library.
std::string generate_code(const Function& function, const Target& target, CodeForm form);

/// An object file with the metadata section, the language section unless that is empty, and a
/// stand-in for the weights section.
std::string generate_data(std::string_view metadata, std::string_view language,
                          const Target& target);

}  // namespace tw
