#pragma once

#include "tilewright/array.h"

namespace tw {

/// Reading a mapped file past its end raises SIGBUS, and another process may shorten the file at
/// any time. While a guard lives, such a read turns its whole mapping into zeros instead. Any other
/// SIGBUS goes to the handler that the program had.
class FaultGuard {
 public:
  /// `mapping` must outlive the guard.
  explicit FaultGuard(const Array& mapping);
  FaultGuard(const FaultGuard&) = delete;
  FaultGuard& operator=(const FaultGuard&) = delete;
  ~FaultGuard();

  bool has_faulted() const;

  struct Slot;

 private:
  Slot& slot_;
};

}  // namespace tw
