#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/abi.h"
#include "runtime/core_sharing.h"

namespace tw::runtime {

/// Runs parallel loops on its workers and the calling thread. Any number of threads may call it.
///
/// Each thread starts on its own contiguous share of a loop, so that from kernel to kernel it meets
/// data in its own cache, and then steals from the far ends of the others' shares. The caller waits
/// for iterations and never for workers, so a slow or descheduled one delays only the few it holds.
class ThreadPool {
 public:
  /// The process's pool of that size. Models share it, so that their workers do not compete.
  static std::shared_ptr<ThreadPool> shared(int threads);

  /// Has that many threads call `body(data)`, the caller's among them, and waits for them all. This
  /// is OpenMP's `GOMP_parallel`.
  using Team = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

  /// Runs `action`. The loops that it gives to pools of this size meanwhile go to the threads of a
  /// `team`, if there is one. So a framework's threads and ours never spin against each other.
  static void borrow(Team team, int threads, const std::function<void()>& action);

  /// If there are `pins`, thread `i` keeps to CPU `pins[i]`, counted in a circle. The caller's
  /// thread is its own affair, so the first CPU is merely left free for it.
  explicit ThreadPool(int threads, std::vector<int> pins = {});
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Whether the process has forked since, leaving the workers behind. Loops then run serially.
  bool orphaned() const;

  /// As `abi::Context::parallel_for`. The caller is thread 0.
  void parallel_for(abi::Task task, void* closure, std::int64_t count);

 private:
  /// Two cache lines, since CPUs fetch them in pairs.
  static constexpr std::size_t apart = 128;

  /// A range of a loop's units, packed so that either end is taken with one compare-and-swap.
  struct alignas(apart) Share {
    std::atomic<std::uint64_t> range{0};
  };

  /// One caller's loop. The plain fields may be read only while holding some of its units.
  struct Loop {
    alignas(apart) std::atomic<bool> in_use{false};
    abi::Task task = nullptr;
    void* closure = nullptr;
    std::int64_t count = 0;
    std::int64_t units = 0;
    std::vector<Share> shares;
    alignas(apart) std::atomic<std::uint32_t> unfinished{0};  ///< Units, plus `caller_sleeps`.
  };

  struct NoWorkers {};
  ThreadPool(int threads, NoWorkers);

  void start_workers();
  void stop_workers();
  void serve(int thread);
  std::uint32_t await_signal(std::uint32_t seen, CoreSharing& sharing);
  void signal_workers();
  void work_on(Loop& loop, int thread) const;
  static void await_end(Loop& loop);

  int threads_;
  std::vector<int> pins_;
  std::uint64_t forks_at_start_;
  std::vector<pthread_t> workers_;
  std::atomic<int> started_{0};
  std::atomic<bool> stopping_{false};

  /// Further callers run their loops alone, since the cores are then busy anyway.
  std::array<Loop, 8> loops_;

  alignas(apart) std::atomic<std::uint32_t> signal_{0};
  std::atomic<int> sleepers_{0};
  std::atomic<int> caller_cpu_{-1};  ///< Where the latest loop was started.
};

}  // namespace tw::runtime
