#pragma once

#include <cstdint>

namespace tw {

/// While it lives, this thread rounds to nearest, keeps subnormal numbers and traps on nothing.
/// Those are settings of each thread, which any library in the process may have changed.
class DefaultFloatMode {
 public:
  DefaultFloatMode();
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode();

 private:
  std::uint64_t previous_;
};

}  // namespace tw
