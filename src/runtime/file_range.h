#pragma once

#include <cstdint>

#include "tilewright/array.h"

namespace tw::runtime {

/// A part of a file that the caller has open.
struct FileRange {
  int descriptor;
  std::int64_t offset, length;
};

/// Its bytes, read-only. They outlive the descriptor, whose position stays as it is. Throws
/// `InvalidInput` unless the range lies in a regular file that is open for reading.
Array map_range(const FileRange& range);

}  // namespace tw::runtime
