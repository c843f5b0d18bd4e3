#pragma once

#include <chrono>

namespace tw::runtime {

/// How one worker behaves on a machine with more threads to run than cores.
class CoreSharing {
 public:
  /// Call it again and again while the worker holds no work.
  void while_idle(int caller_cpu);

 private:
  std::chrono::steady_clock::time_point last_yield_;
  std::chrono::steady_clock::time_point last_move_;
};

}  // namespace tw::runtime
