// `fork` copies, and `exit` destroys, whatever other threads are in the middle of: locks, statics
// that are half made, and the globals of LLVM, lld and drivers. Both therefore wait until no thread
// is busy with such things.
#pragma once

#include <cstdint>

namespace tw {

/// Marks this thread as busy, once no `fork` or `exit` is under way. Scopes may nest.
class Busy {
 public:
  Busy();
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy();
};

/// Suspends this thread's `Busy` scopes. It is for where the thread holds no lock, and above all
/// for where it waits for another thread, which may be forking or held up by a fork.
class Idle {
 public:
  Idle();
  Idle(const Idle&) = delete;
  Idle& operator=(const Idle&) = delete;
  ~Idle();

 private:
  int depth_;
};

/// Waits until no other thread is busy, and lets none become busy again.
void halt_other_threads();

/// A number that is higher in each child of `fork` than it was in the parent.
std::uint64_t fork_generation();

}  // namespace tw
