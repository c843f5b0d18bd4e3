#include "support/interrupt.h"

#include <ctime>
#include <utility>

#include "support/busy.h"

namespace tw {
namespace {

/// Asking Python means waiting for its GIL, which another thread may keep for 5 ms.
constexpr std::chrono::milliseconds period{100};

thread_local InterruptScope* innermost = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)),
      outer_(std::exchange(innermost, should_stop_ ? this : nullptr)),
      last_asked_(coarse_time()) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

const std::atomic<bool>* interruption_flag() {
  return innermost != nullptr ? &innermost->stopped_ : nullptr;
}

bool interrupted() {
  InterruptScope* scope = innermost;
  if (scope != nullptr && (scope->stopped_ || coarse_time() - scope->last_asked_ < period))
    return scope->stopped_;
  const Idle idle;
  if (scope == nullptr) return false;
  scope->stopped_ = scope->should_stop_();
  scope->last_asked_ = coarse_time();
  return scope->stopped_;
}

void check_interrupt() {
  if (interrupted()) throw Interrupted();
}

std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace tw
