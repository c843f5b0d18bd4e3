#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "tilewright/array.h"

namespace tw {

/// A whole file as a read-only array of bytes, mapped where possible.
/// Throws `InvalidInput`, naming the file, if it cannot be read.
Array map_file(const std::string& path);

/// The same as a copy, for a file that others may be writing to.
Array read_file(const std::string& path);

/// Writes the pieces one after another, and renames the finished file into place, unless `confirm`
/// then throws. Throws `Error`, naming the file, if it cannot. Neither an error nor a signal leaves
/// anything behind.
void write_file(const std::string& path, std::span<const Array> pieces,
                const std::function<void()>& confirm = {});

/// The absolute path of the file that writing `path` makes or replaces. It follows every link.
std::string destination_of(const std::string& path);

/// Throws `InvalidInput` if writing `path` would replace the file `source`.
void check_spares(const std::string& path, const std::string& source);

}  // namespace tw
