#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "tilewright/array.h"

namespace tw {

/// A whole file as a read-only array of bytes, mapped where possible.
/// Throws `InvalidInput`, naming the file, if it cannot be read.
Array map_file(const std::string& path);

/// Writes the pieces one after another, and renames the finished file into place.
/// Throws `Error`, naming the file, and leaves nothing behind if it cannot.
void write_file(const std::string& path, std::span<const Array> pieces);

}  // namespace tw
