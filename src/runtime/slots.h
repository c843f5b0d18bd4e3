#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tilewright/array.h"

namespace tw::runtime {

/// Working memory is reviewed after this many runs. Growing it again costs less than the run that
/// needs it, so sizes that come back less often than this lose little.
constexpr int runs_per_review = 100;

/// Whether a buffer should be given back, if no run since the last review used over `needed` of it.
constexpr bool is_oversized(std::int64_t capacity, std::int64_t needed) {
  return capacity / 2 > needed + (32 << 10);
}

/// A session's working memory on the host. Nothing in it lasts from one run to the next.
class Slots {
 public:
  /// As `abi::Context::reserve`, but throws `InvalidInput`.
  void* reserve(std::size_t index, std::int64_t bytes, std::int64_t keep);

  /// Memory for an output, which is the caller's. When the caller lets go of it, it serves the same
  /// output of a later run, since fresh pages cost more than a copy into them does.
  Array output(std::size_t index, DType dtype, std::vector<std::int64_t> shape);

  /// Gives the oversized slots back to the system, and the memory that waits for outputs.
  void review();

 private:
  struct Slot {
    Array memory;
    std::int64_t needed = 0;
  };

  struct Spare;

  std::vector<Slot> slots_;
  std::vector<std::shared_ptr<Spare>> spares_;  ///< By output.
};

}  // namespace tw::runtime
