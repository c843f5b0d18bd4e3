// Generated code knows nothing of interruptions. But it asks for memory between kernels and in
// each turn of a `Loop`, it hands its parallel loops to the runtime, and its frames own nothing.
// So those two services look for an interruption, and jump out of it.
#include "runtime/call_entry.h"

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <optional>
#include <utility>

#include "support/float_mode.h"
#include "support/interrupt.h"

namespace tw::runtime {
namespace {

/// A loop that has run for this long goes on in small pieces, and can be abandoned between them.
constexpr std::chrono::milliseconds long_time{10};
constexpr std::int64_t pieces_per_loop = 256;

/// What the threads of one run share.
struct Watch {
  decltype(abi::Context::reserve) reserve;
  decltype(abi::Context::parallel_for) parallel_for;
  const std::atomic<bool>* stopped;  ///< Null if nothing can interrupt the run.

  /// Only the caller's thread can learn of an interruption, and the others see that it has.
  bool should_stop() const { return interrupted() || (stopped != nullptr && *stopped); }
};

struct WayOut {
  Watch watch;
  std::jmp_buf place;
};

thread_local WayOut* innermost = nullptr;

/// Runs generated code until it ends or is interrupted.
template <class Code>
void run_watched(const Watch& watch, const Code& code) {
  WayOut way_out;
  way_out.watch = watch;
  WayOut* const outer = std::exchange(innermost, &way_out);
  if (setjmp(way_out.place) == 0) code();
  innermost = outer;
}

void leave_if_interrupted() {
  if (innermost->watch.should_stop()) std::longjmp(innermost->place, 1);
}

struct alignas(64) WatchedLoop {
  Watch watch;
  abi::Task task;
  void* closure;
  std::int64_t count;
  std::chrono::nanoseconds start = coarse_time();
};

void run_chunk(void* data, std::int64_t begin, std::int64_t end, std::int64_t thread) {
  const WatchedLoop& loop = *static_cast<WatchedLoop*>(data);
  const DefaultFloatMode mode;  // The thread may be one that a plug-in lends.
  run_watched(loop.watch, [&] {
    while (begin < end) {
      std::int64_t stop = end;
      // A thread that has the whole loop learns from its first piece whether the loop is long.
      if (end - begin == loop.count || coarse_time() - loop.start > long_time) {
        leave_if_interrupted();
        stop = std::min(end, begin + (loop.count - 1) / pieces_per_loop + 1);
      }
      loop.task(loop.closure, std::exchange(begin, stop), stop, thread);
    }
  });
}

void watched_parallel_for(abi::Context* context, abi::Task task, void* closure,
                          std::int64_t count) {
  WatchedLoop loop{innermost->watch, task, closure, count};
  if (count > 0) loop.watch.parallel_for(context, run_chunk, &loop, count);
  leave_if_interrupted();
}

void* watched_reserve(abi::Context* context, std::int64_t slot, std::int64_t bytes,
                      std::int64_t keep) {
  leave_if_interrupted();
  return innermost->watch.reserve(context, slot, bytes, keep);
}

}  // namespace

std::int32_t call_entry(const Library& library, abi::Context& context, const void* const* inputs,
                        const std::int64_t* symbols) {
  library.check_unchanged();
  check_interrupt();
  const DefaultFloatMode mode;
  const std::atomic<bool>* stopped = interruption_flag();
  if (stopped == nullptr && library.regions() == nullptr)
    return library.entry()(&context, inputs, symbols);

  std::optional<std::int32_t> status;
  run_watched({std::exchange(context.reserve, watched_reserve),
               std::exchange(context.parallel_for, watched_parallel_for), stopped},
              [&] { status = library.entry()(&context, inputs, symbols); });
  if (!status) throw Interrupted();
  return *status;
}

}  // namespace tw::runtime
