#include "runtime/core_sharing.h"

#include <sched.h>

#include "runtime/topology.h"

namespace tw::runtime {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

// A worker that is preempted with work in hand holds up the loop, and one that yields at every
// pause hardly runs beside a busy process. So it yields between loops, shortly before its slice
// ends.
constexpr auto time_between_yields = 500us;

constexpr auto time_between_moves = 2ms;

/// Moves this thread to any other CPU that it may use, and leaves its affinity as it was.
void leave(int cpu) {
  const std::vector<int> allowed = allowed_cpus();
  std::vector<int> others = allowed;
  std::erase(others, cpu);
  if (others.empty()) return;
  allow_cpus(others);
  allow_cpus(allowed);
}

}  // namespace

void CoreSharing::while_idle(int caller_cpu) {
  // To Linux, two of our threads on one core are as balanced as one of them beside a stranger. But
  // on its caller's core a worker adds nothing.
  const bool in_the_way = sched_getcpu() == caller_cpu;
  const auto now = steady_clock::now();
  if (in_the_way && now - last_move_ > time_between_moves) {
    leave(caller_cpu);
    last_move_ = steady_clock::now();
  } else if (in_the_way || now - last_yield_ > time_between_yields) {
    sched_yield();
    last_yield_ = steady_clock::now();
  }
}

}  // namespace tw::runtime
