#include "runtime/thread_pool.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <csignal>
#include <exception>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/thread_count.h"
#include "runtime/topology.h"
#include "support/busy.h"
#include "support/float_mode.h"
#include "support/interrupt.h"

namespace tw::runtime {
namespace {

using namespace std::chrono_literals;

// A loop is cut into at most this many units a thread, which bounds the imbalance at its end.
constexpr std::int64_t units_per_thread = 64;

// A thread takes no more than this part of a share at once.
constexpr std::int64_t chunks_per_share = 8;

// Waking a sleeper costs tens of microseconds, so workers outlast the serial kernels of a model.
constexpr auto idle_time_before_sleep = 1ms;

// A caller that waits longer than this for the last chunks gives up its core, since the worker that
// holds them may have lost its own.
constexpr auto wait_before_sleep = 200us;
constexpr timespec longest_sleep{.tv_nsec = 100'000'000};
constexpr std::uint32_t caller_sleeps = 1U << 31;

constexpr std::size_t worker_stack_bytes = std::size_t{8} << 20;

/// Only a `Busy` thread may use it, so that no child of `fork` finds it locked.
struct Registry {
  std::mutex mutex;
  std::map<int, std::weak_ptr<ThreadPool>> pools;
};

Registry& registry() {
  // Never destroyed, since a model may outlive the statics of this file.
  static Registry* const instance = new Registry;
  return *instance;
}

/// The pool that stands in for others on this thread.
thread_local ThreadPool* borrowed = nullptr;

/// Polls for a few microseconds.
template <class Condition>
bool poll(const Condition& ready) {
  for (int i = 0; i < 128; ++i) {
    if (ready()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("isb");
#endif
  }
  return ready();
}

void futex(std::atomic<std::uint32_t>& word, int operation, std::uint32_t value,
           const timespec* timeout = nullptr) {
  syscall(SYS_futex, &word, operation, value, timeout, nullptr, 0);
}

struct Range {
  std::int64_t begin;
  std::int64_t end;
};

std::uint64_t pack(Range range) { return range.begin << 32 | range.end; }

Range unpack(std::uint64_t bits) {
  return {static_cast<std::int64_t>(bits >> 32), static_cast<std::int64_t>(bits & 0xFFFFFFFF)};
}

/// Takes a third of what is left of a share, so that chunks shrink as the loop nears its end, and
/// at most `limit` units, so that a slow thread holds little.
Range take(std::atomic<std::uint64_t>& share, bool from_front, std::int64_t limit) {
  std::uint64_t bits = share.load(std::memory_order_relaxed);
  while (true) {
    const Range left = unpack(bits);
    if (left.begin == left.end) return left;
    const std::int64_t size = std::min((left.end - left.begin + 2) / 3, limit);
    const std::int64_t cut = from_front ? left.begin + size : left.end - size;
    const Range front{left.begin, cut};
    const Range back{cut, left.end};
    if (share.compare_exchange_weak(bits, pack(from_front ? back : front),
                                    std::memory_order_acquire)) {
      return from_front ? front : back;
    }
  }
}

/// Where part `index` starts when `count` things are cut into `parts` even parts.
std::int64_t part_start(std::int64_t index, std::int64_t parts, std::int64_t count) {
  return index * (count / parts) + (index * (count % parts) + parts - 1) / parts;
}

}  // namespace

std::shared_ptr<ThreadPool> ThreadPool::shared(int threads) {
  const Busy busy;
  const std::scoped_lock lock(registry().mutex);
  std::weak_ptr<ThreadPool>& entry = registry().pools[threads];
  std::shared_ptr<ThreadPool> pool = entry.lock();
  if (pool && !pool->orphaned()) return pool;
  entry = pool = std::make_shared<ThreadPool>(
      threads, pinning_requested() ? best_first(allowed_cpus()) : std::vector<int>());
  return pool;
}

void ThreadPool::borrow(Team team, int threads, const std::function<void()>& action) {
  if (team == nullptr || threads == 1) return action();
  // The team meets once, since its barriers cost more than a short loop does.
  ThreadPool pool(threads, NoWorkers{});
  std::exception_ptr error;
  auto take_part = [&, caller = pthread_self()] {
    if (pthread_equal(pthread_self(), caller) == 0) return pool.serve(++pool.started_);
    ThreadPool* const outer = std::exchange(borrowed, &pool);
    try {
      action();
    } catch (...) {
      error = std::current_exception();
    }
    borrowed = outer;
    pool.stop_workers();
  };
  team([](void* part) { (*static_cast<decltype(take_part)*>(part))(); }, &take_part, threads, 0);
  if (error) std::rethrow_exception(error);
}

ThreadPool::ThreadPool(int threads, NoWorkers)
    : threads_(threads), forks_at_start_(fork_generation()) {
  for (Loop& loop : loops_) loop.shares = std::vector<Share>(threads);
}

ThreadPool::ThreadPool(int threads, std::vector<int> pins) : ThreadPool(threads, NoWorkers{}) {
  pins_ = std::move(pins);
  workers_.reserve(threads - 1);
  start_workers();
}

ThreadPool::~ThreadPool() {
  if (orphaned()) return;
  stop_workers();
  for (const pthread_t worker : workers_) pthread_join(worker, nullptr);
}

bool ThreadPool::orphaned() const { return fork_generation() != forks_at_start_; }

void ThreadPool::start_workers() {
  // Workers inherit this mask, which leaves the program's signals to its own threads.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, worker_stack_bytes);
  const auto body = [](void* self) -> void* {
    auto* pool = static_cast<ThreadPool*>(self);
    pthread_setname_np(pthread_self(), "tilewright");
    pool->serve(++pool->started_);
    return nullptr;
  };
  // If the system refuses a thread, the others steal its share.
  pthread_t worker{};
  while (std::ssize(workers_) + 1 < threads_ &&
         pthread_create(&worker, &attributes, body, this) == 0) {
    workers_.push_back(worker);
  }
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void ThreadPool::stop_workers() {
  stopping_ = true;
  signal_workers();
}

void ThreadPool::serve(int thread) {
  if (!pins_.empty()) allow_cpus({&pins_[thread % pins_.size()], 1});
  const DefaultFloatMode mode;  // It has inherited that of the thread that made the pool.
  CoreSharing sharing;
  for (std::uint32_t seen = await_signal(0, sharing); !stopping_;
       seen = await_signal(seen, sharing)) {
    for (Loop& loop : loops_) {
      if (loop.in_use.load(std::memory_order_relaxed)) work_on(loop, thread);
    }
  }
}

std::uint32_t ThreadPool::await_signal(std::uint32_t seen, CoreSharing& sharing) {
  const auto deadline = std::chrono::steady_clock::now() + idle_time_before_sleep;
  while (!poll([&] { return signal_ != seen; })) {
    sharing.while_idle(caller_cpu_.load(std::memory_order_relaxed));
    if (std::chrono::steady_clock::now() < deadline) continue;
    ++sleepers_;
    futex(signal_, FUTEX_WAIT_PRIVATE, seen);
    --sleepers_;
  }
  return signal_;
}

void ThreadPool::signal_workers() {
  ++signal_;
  if (sleepers_ > 0) futex(signal_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void ThreadPool::work_on(Loop& loop, int thread) const {
  std::uint32_t done = 0;
  std::int64_t limit = 1;  // The loop's size cannot be read before some of it is held.
  for (int step = 0; step < threads_; ++step) {
    std::atomic<std::uint64_t>& share = loop.shares[(thread + step) % threads_].range;
    for (Range units = take(share, step == 0, limit); units.begin < units.end;
         units = take(share, step == 0, limit)) {
      limit = (loop.units - 1) / (chunks_per_share * threads_) + 1;
      loop.task(loop.closure, part_start(units.begin, loop.units, loop.count),
                part_start(units.end, loop.units, loop.count), thread);
      done += units.end - units.begin;
    }
  }
  if (done > 0 &&
      loop.unfinished.fetch_sub(done, std::memory_order_release) == caller_sleeps + done) {
    futex(loop.unfinished, FUTEX_WAKE_PRIVATE, 1);
  }
}

void ThreadPool::await_end(Loop& loop) {
  const auto ended = [&] { return loop.unfinished.load(std::memory_order_acquire) == 0; };
  if (ended()) return;
  const auto deadline = std::chrono::steady_clock::now() + wait_before_sleep;
  while (std::chrono::steady_clock::now() < deadline) {
    if (poll(ended)) return;
  }
  for (std::uint32_t left = loop.unfinished |= caller_sleeps; left != caller_sleeps;
       left = loop.unfinished) {
    futex(loop.unfinished, FUTEX_WAIT_PRIVATE, left, &longest_sleep);
    interrupted();  // The workers' tasks may be waiting to hear of it.
  }
}

void ThreadPool::parallel_for(abi::Task task, void* closure, std::int64_t count) {
  if (count <= 0) return;
  if (borrowed != nullptr && borrowed != this && borrowed->threads_ == threads_)
    return borrowed->parallel_for(task, closure, count);
  const auto claim = [](Loop& loop) {
    return !loop.in_use.exchange(true, std::memory_order_acquire);
  };
  const auto loop = count > 1 && threads_ > 1 ? std::ranges::find_if(loops_, claim) : loops_.end();
  if (loop == loops_.end()) {
    task(closure, 0, count, 0);
    return;
  }

  const std::int64_t units = std::min(count, units_per_thread * threads_);
  loop->task = task;
  loop->closure = closure;
  loop->count = count;
  loop->units = units;
  loop->unfinished.store(units, std::memory_order_relaxed);
  for (int thread = 0; thread < threads_; ++thread) {
    const Range share{part_start(thread, threads_, units), part_start(thread + 1, threads_, units)};
    loop->shares[thread].range.store(pack(share), std::memory_order_release);
  }
  caller_cpu_.store(sched_getcpu(), std::memory_order_relaxed);
  signal_workers();

  work_on(*loop, 0);
  await_end(*loop);
  loop->in_use.store(false, std::memory_order_release);
}

}  // namespace tw::runtime
