#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "common/scratch.h"
#include "common/throws.h"
#include "runtime/thread_count.h"
#include "runtime/thread_pool.h"

namespace tw::testing {
namespace {

using runtime::ThreadPool;
using runtime::usable_cores;

template <class Body>
void parallel_for(ThreadPool& pool, std::int64_t count, Body body) {
  const auto task = [](void* closure, std::int64_t begin, std::int64_t end, std::int64_t thread) {
    (*static_cast<Body*>(closure))(begin, end, thread);
  };
  pool.parallel_for(task, &body, count);
}

/// Whether each iteration ran once, and no two tasks had one thread number at the same time.
bool covers_exactly(ThreadPool& pool, std::int64_t count) {
  std::vector<int> visits(std::max<std::int64_t>(count, 0));
  std::vector<std::atomic<bool>> busy(pool.threads());
  std::atomic<bool> clashed = false;
  parallel_for(pool, count, [&](std::int64_t begin, std::int64_t end, std::int64_t thread) {
    if (busy.at(thread).exchange(true)) clashed = true;
    for (std::int64_t i = begin; i < end; ++i) ++visits.at(i);
    busy[thread] = false;
  });
  return !clashed && std::ranges::count(visits, 1) == visits.size();
}

TEST(ThreadPool, EachIterationRunsOnce) {
  for (const int threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    for (const int count : {-1, 0, 1, 2, 7, 127, 128, 129, 513, 100003}) {
      EXPECT_TRUE(covers_exactly(pool, count)) << count << " on " << threads;
    }
  }
}

TEST(ThreadPool, ManyCallersShareOnePool) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers(12);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int count = 0; count < 300; ++count) EXPECT_TRUE(covers_exactly(pool, count));
    });
  }
}

TEST(ThreadPool, OthersTakeOverTheShareOfAStalledThread) {
  ThreadPool pool(2);
  constexpr std::int64_t count = 120;
  std::atomic<std::int64_t> done = 0;
  std::atomic<std::int64_t> held = 0;
  // The first task of either thread stalls until all other iterations are done.
  parallel_for(pool, count, [&](std::int64_t begin, std::int64_t end, std::int64_t) {
    std::int64_t none = 0;
    if (held.compare_exchange_strong(none, end - begin)) {
      while (done < count - held) std::this_thread::yield();
    }
    done += end - begin;
  });
  EXPECT_EQ(done, count);
  EXPECT_LT(held, count / 4);
}

TEST(ThreadPool, AForkedChildCanRunAndDestroyIt) {
  auto pool = ThreadPool::shared(2);
  ASSERT_TRUE(covers_exactly(*pool, 100));
  const pid_t child = fork();
  if (child == 0) {
    const bool inherited = covers_exactly(*pool, 100);
    pool = ThreadPool::shared(2);
    _exit(inherited && !pool->orphaned() && covers_exactly(*pool, 100) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

constexpr std::array eight_cpus{0, 1, 2, 3, 4, 5, 6, 7};

TEST(UsableCores, SiblingThreadsCountOnce) {
  const Scratch root;
  for (const int cpu : eight_cpus) {
    root.write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
               fmt::format("{},{}\n", cpu % 4, cpu % 4 + 4));
  }
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 4);
  EXPECT_EQ(usable_cores(std::array{0, 4, 5}, root.root()), 2);
}

TEST(UsableCores, TheTightestQuotaOfAnyAncestorHolds) {
  const Scratch root;
  root.write("proc/self/cgroup", "0::/pod/container\n");
  root.write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 8);
  root.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 3);
}

TEST(UsableCores, QuotasOfVersionOneAreRead) {
  const Scratch root;
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job\n");
  root.write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 8);
  root.write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 1);
}

TEST(ThreadCount, TheEnvironmentSetsOnlyTheDefault) {
  setenv("TILEWRIGHT_NUM_THREADS", "5", 1);
  EXPECT_EQ(runtime::thread_count(0), 5);
  EXPECT_EQ(runtime::thread_count(3), 3);
  setenv("TILEWRIGHT_NUM_THREADS", "many", 1);
  EXPECT_ERROR(runtime::thread_count(0), InvalidInput, R"(TILEWRIGHT_NUM_THREADS is "many")");
  unsetenv("TILEWRIGHT_NUM_THREADS");
}

}  // namespace
}  // namespace tw::testing
