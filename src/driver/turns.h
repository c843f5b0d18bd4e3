#pragma once

#include <unistd.h>

#include <atomic>

namespace tw {

/// A lock that the child of a fork finds free, even if a thread of the parent held it.
class Turns {
 public:
  void lock() {
    const pid_t process = getpid();
    while (holder_.exchange(process) == process) holder_.wait(process);
  }

  void unlock() {
    holder_ = 0;
    holder_.notify_one();
  }

 private:
  std::atomic<pid_t> holder_ = 0;
};

}  // namespace tw
