// zlib is loaded only when a file needs it, so that a board need not have it.
#pragma once

#include <cstdint>
#include <string_view>

#include "tilewright/array.h"

namespace tw::runner {

bool has_zlib();

/// Expands a raw deflate stream. Throws `InvalidInput` unless it gives exactly `size` bytes.
Array inflate_bytes(std::string_view packed, std::uint64_t size);

}  // namespace tw::runner
