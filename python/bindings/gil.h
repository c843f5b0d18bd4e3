// Every release and acquisition of the GIL goes through here. nanobind's own scopes know nothing of
// Ctrl-C, of `fork`, or of a program that ends while other threads are still at work.
#pragma once

#include <Python.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>

#include "support/busy.h"
#include "support/interrupt.h"

namespace tw::python {

void call_without_gil(const std::function<void()>& action);

/// Runs `action` while other Python threads go on. Signal handlers run meanwhile, and what one
/// raises, such as `KeyboardInterrupt`, ends the action.
template <class Action>
auto without_gil(const Action& action) {
  if constexpr (std::is_void_v<decltype(action())>) {
    call_without_gil([&] { action(); });
  } else {
    std::optional<std::decay_t<decltype(action())>> result;
    call_without_gil([&] { result.emplace(action()); });
    return *std::move(result);
  }
}

/// Holds the GIL, on any thread, whether or not that has it already. It is false on a thread that
/// is not Python's own once Python has begun to exit.
class HoldGil {
 public:
  HoldGil();
  HoldGil(const HoldGil&) = delete;
  HoldGil& operator=(const HoldGil&) = delete;
  ~HoldGil();

  explicit operator bool() const { return way_ != Way::Refused; }

  /// Throws `Interrupted` if it is false.
  void require() const;

 private:
  enum class Way : std::uint8_t { AlreadyHeld, Resumed, Joined, Refused };

  Idle idle_;
  InterruptScope left_to_python_{nullptr};
  Way way_ = Way::AlreadyHeld;
};

/// Called once, when the module is imported.
void prepare_for_exit();

}  // namespace tw::python
