#include "support/busy.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace tw {
namespace {

using namespace std::chrono_literals;

/// A thread that stays busy for longer is blocked, as on a pipe, and may be waiting for the fork.
constexpr auto patience = 10s;
constexpr auto nap = 500us;

// No lock guards these, since a child would inherit it.
std::atomic<int> busy_threads{0};
std::atomic<int> halting_threads{0};
std::atomic<std::uint64_t> generation{0};
thread_local int depth = 0;
thread_local bool is_halting = false;

void become_busy() {
  for (++busy_threads; halting_threads > 0 && !is_halting; ++busy_threads) {
    --busy_threads;
    while (halting_threads > 0) std::this_thread::sleep_for(nap);
  }
}

void resume_in_parent() {
  if (depth > 0) ++busy_threads;
  is_halting = false;
  --halting_threads;
}

void resume_in_child() {
  busy_threads = depth > 0 ? 1 : 0;
  is_halting = false;
  halting_threads = 0;
  ++generation;
}

void watch_forks() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;  // Unlike a static's guard, it survives a fork.
  pthread_once(&once,
               [] { pthread_atfork(halt_other_threads, resume_in_parent, resume_in_child); });
}

}  // namespace

Busy::Busy() {
  watch_forks();
  if (depth++ == 0) become_busy();
}

Busy::~Busy() {
  if (--depth == 0) --busy_threads;
}

Idle::Idle() : depth_(std::exchange(depth, 0)) {
  if (depth_ > 0) --busy_threads;
}

Idle::~Idle() {
  if (depth_ > 0) become_busy();
  depth = depth_;
}

void halt_other_threads() {
  if (depth > 0) --busy_threads;
  is_halting = true;
  ++halting_threads;
  // Naps are counted, so that time during which the process is stopped does not use up patience.
  for (auto naps = patience / nap; busy_threads > 0 && naps > 0; --naps)
    std::this_thread::sleep_for(nap);
}

std::uint64_t fork_generation() {
  watch_forks();
  return generation;
}

}  // namespace tw
