// Keeps a large model's weights in files that have no name, so that the system can page them out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "support/descriptor.h"
#include "tilewright/array.h"

namespace tw {

/// Up to this much stays in ordinary memory, which is quicker to fill.
constexpr std::size_t max_unspilled_bytes = std::size_t{192} << 20;

/// A new file of that size, on a disk from which code may run. It lies in TMPDIR or /tmp, or in
/// /var/tmp if those are memory themselves. Null if none of them has room.
std::unique_ptr<Descriptor> spill_file(std::size_t bytes);

/// Hands out arrays, which outlive it: from ordinary memory at first, and then mapped from files.
class Spill {
 public:
  /// The elements are not initialised.
  Array allocate(DType dtype, std::vector<std::int64_t> shape);
  Array copy(const Array& array);

 private:
  std::size_t unspilled_ = 0;
  std::shared_ptr<void> mapping_;
  std::size_t used_ = 0, capacity_ = 0;  ///< Of the mapping.
};

}  // namespace tw
