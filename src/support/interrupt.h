// Ending long work early, as at Ctrl-C.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>

namespace tw {

/// It is no `Error`, so that nothing takes it for a failure and tries another way.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

/// While it lives, this thread's work asks `should_stop` ten times a second, until that says yes.
/// The function must not throw. An empty one hides the scopes around this one.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> should_stop);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend const std::atomic<bool>* interruption_flag();
  friend bool interrupted();

  std::function<bool()> should_stop_;
  InterruptScope* outer_;
  std::chrono::nanoseconds last_asked_;
  std::atomic<bool> stopped_{false};
};

/// It becomes true once `interrupted` has said so on this thread. Null outside any scope.
const std::atomic<bool>* interruption_flag();

/// Whether this thread's work should end. It takes nanoseconds. The caller must hold no lock that
/// other work needs, since a `fork` or `exit` that is waiting for this thread goes ahead here.
bool interrupted();

/// The same, but throws `Interrupted`.
void check_interrupt();

/// A monotonic clock that is quick to read, and ticks every few milliseconds.
std::chrono::nanoseconds coarse_time();

}  // namespace tw
