#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "common/throws.h"
#include "runtime/thread_count.h"
#include "runtime/thread_pool.h"
#include "runtime/topology.h"

namespace tw::testing {
namespace {

using runtime::ThreadPool;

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

TEST(ThreadPool, ABorrowedTeamRunsTheLoopsAndPassesOnErrors) {
  static thread_local bool is_member = false;
  const ThreadPool::Team team = [](void (*body)(void*), void* data, unsigned threads, unsigned) {
    const auto take_part = [=] {
      is_member = true;
      body(data);
    };
    std::vector<std::jthread> others;
    while (others.size() + 1 < threads) others.emplace_back(take_part);
    take_part();
  };
  ThreadPool pool(3);
  ThreadPool::borrow(team, 3, [&] {
    EXPECT_TRUE(covers_exactly(pool, 1000));
    // Each iteration waits for the others, so all three threads must come.
    std::atomic<int> arrived = 0;
    parallel_for(pool, 3, [&](std::int64_t, std::int64_t, std::int64_t) {
      EXPECT_TRUE(is_member);
      for (++arrived; arrived < 3;) std::this_thread::yield();
    });
  });
  EXPECT_THROW(ThreadPool::borrow(team, 3, [] { throw InvalidInput("no"); }), InvalidInput);
  EXPECT_TRUE(covers_exactly(pool, 1000));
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
  EXPECT_LE(held, count / 10);
}

TEST(ThreadPool, ACallerThatSleepsIsWokenByTheLastWorker) {
  ThreadPool pool(2);
  std::atomic<int> started = 0;
  std::atomic<int> finished = 0;
  parallel_for(pool, 2, [&](std::int64_t, std::int64_t, std::int64_t thread) {
    for (++started; started < 2;) std::this_thread::yield();
    if (thread != 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    ++finished;
  });
  EXPECT_EQ(finished, 2);
  EXPECT_TRUE(covers_exactly(pool, 100));
}

/// The state of each of the process's threads, such as 'R' for running and 'S' for sleeping.
std::string thread_states() {
  std::string states;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    if (!line.empty()) states += line[line.rfind(')') + 2];
  }
  return states;
}

TEST(ThreadPool, APoolOfOneStartsNoThread) {
  const std::size_t before = thread_states().size();
  ThreadPool pool(1);
  EXPECT_TRUE(covers_exactly(pool, 100));
  EXPECT_LE(thread_states().size(), before);
}

TEST(ThreadPool, IdleWorkersFallAsleep) {
  ThreadPool pool(4);
  ASSERT_TRUE(covers_exactly(pool, 100));
  const auto running = [] { return std::ranges::count(thread_states(), 'R'); };
  for (int tries = 0; tries < 6000 && running() > 1; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_EQ(running(), 1);
}

/// The affinity masks of the caller and the worker of the shared pool of two.
std::array<std::vector<int>, 2> masks_in_a_loop() {
  std::array<std::vector<int>, 2> masks;
  std::atomic<int> started = 0;
  parallel_for(*ThreadPool::shared(2), 2, [&](std::int64_t, std::int64_t, std::int64_t thread) {
    masks.at(thread) = runtime::allowed_cpus();
    for (++started; started < 2;) std::this_thread::yield();
  });
  return masks;
}

TEST(ThreadPool, OnlyWorkersArePinnedAndOnlyOnRequest) {
  const std::vector<int> all = runtime::allowed_cpus();
  EXPECT_THAT(masks_in_a_loop(), ::testing::ElementsAre(all, all));
  setenv("TILEWRIGHT_PIN_THREADS", "1", 1);
  const std::vector<int> second{runtime::best_first(all)[1 % all.size()]};
  EXPECT_THAT(masks_in_a_loop(), ::testing::ElementsAre(all, second));
  setenv("TILEWRIGHT_PIN_THREADS", "yes", 1);
  EXPECT_ERROR(ThreadPool::shared(2), InvalidInput, R"(TILEWRIGHT_PIN_THREADS is "yes")");
  unsetenv("TILEWRIGHT_PIN_THREADS");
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
