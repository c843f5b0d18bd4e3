// Fingerprints of data and of the compiler itself. This header needs none of LLVM's.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tw {

/// BLAKE3 of the parts when joined, in hexadecimal.
std::string hash_bytes(std::span<const std::string_view> parts);

/// The build IDs of Tilewright and of LLVM, which change whenever their code does.
std::string compiler_build();

}  // namespace tw
