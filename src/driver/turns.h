#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <ctime>

#include "support/interrupt.h"

namespace tw {

/// A lock that the child of a fork finds free, even if a thread of the parent held it.
class Turns {
 public:
  /// Throws `Interrupted` if the wait is interrupted.
  void lock() {
    constexpr timespec longest_sleep{.tv_nsec = 100'000'000};
    const pid_t process = getpid();
    while (holder_.exchange(process) == process) {
      check_interrupt();
      ++sleepers_;
      syscall(SYS_futex, &holder_, FUTEX_WAIT_PRIVATE, process, &longest_sleep);
      --sleepers_;
    }
  }

  void unlock() {
    holder_ = 0;
    if (sleepers_ > 0) syscall(SYS_futex, &holder_, FUTEX_WAKE_PRIVATE, 1);
  }

 private:
  std::atomic<pid_t> holder_ = 0;
  std::atomic<int> sleepers_ = 0;
};

}  // namespace tw
