// The runtime beside what the rest of a process does: fork, rounding modes, and changing files.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cmath>
#include <filesystem>
#include <limits>
#include <thread>

#include "common/scratch.h"
#include "runtime/session.h"
#include "support/busy.h"
#include "support/interrupt.h"

namespace tw::testing {
namespace {

using runtime::Library;
using runtime::Session;

std::vector<float> twice(Session& session, std::vector<float> x) {
  std::int64_t index = 0;
  const Array result = session.run(std::vector<Array>{{DType::Float32, {std::ssize(x)}, x.data()},
                                                      {DType::Int64, {}, &index}})[0];
  return {result.data<float>(), result.data<float>() + result.size()};
}

TEST(FloatMode, ARunRoundsToNearestAndLeavesTheCallersMode) {
  const std::vector<float> largest(1 << 16, std::numeric_limits<float>::max());
  for (const int threads : {1, 3}) {
    std::fesetround(FE_TOWARDZERO);  // Nothing overflows to infinity then.
    Session session(std::make_shared<Library>(FORMAT1_LIBRARY), threads);
    const std::vector<float> results = twice(session, largest);
    const volatile float probe = largest[0];
    const volatile float overflowed = probe * 2;
    std::fesetround(FE_TONEAREST);
    EXPECT_EQ(std::ranges::count(results, INFINITY), largest.size());
    EXPECT_EQ(overflowed, largest[0]);
  }
}

TEST(Busy, AForkWaitsForABusyThreadButNotForAnIdleOne) {
  std::atomic<int> step = 0;
  const std::jthread worker([&] {
    const Busy busy;
    step = 1;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    step = 2;
    const Idle idle;
    while (step != 3) std::this_thread::yield();
  });
  while (step == 0) std::this_thread::yield();
  const pid_t child = fork();
  if (child == 0) {
    const Busy busy;
    _exit(step);
  }
  step = 3;
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 2);
}

TEST(Interrupt, ASessionServesOnAfterIt) {
  Session session(std::make_shared<Library>(FORMAT1_LIBRARY), 2);
  {
    const InterruptScope scope([] { return true; });
    const std::vector<float> x(1 << 16);
    EXPECT_THROW(while (true) twice(session, x), Interrupted);
  }
  EXPECT_EQ(twice(session, {1, 2}), (std::vector<float>{2, 4}));
}

TEST(LoadedFiles, MayBeLinkedMovedAndDeleted) {
  const Scratch scratch;
  const std::string path = scratch.write("a.so", read_text(FORMAT1_LIBRARY));
  Session session(std::make_shared<Library>(path), 1);
  std::filesystem::permissions(path, std::filesystem::perms::owner_read);
  std::filesystem::create_hard_link(path, scratch.path("b.so"));
  std::filesystem::rename(scratch.write("c.so", "other"), path);
  std::filesystem::remove(scratch.path("b.so"));
  EXPECT_EQ(twice(session, {1}), std::vector<float>{2});
}

TEST(LoadedFiles, OutnumberTheDescriptors) {
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit low{128, usual.rlim_max};
  const Scratch scratch;
  std::vector<std::shared_ptr<Library>> libraries;
  setrlimit(RLIMIT_NOFILE, &low);
  EXPECT_NO_THROW(while (libraries.size() < 150) libraries.push_back(std::make_shared<Library>(
      scratch.write(std::to_string(libraries.size()), read_text(FORMAT1_LIBRARY)))));
  setrlimit(RLIMIT_NOFILE, &usual);
}

}  // namespace
}  // namespace tw::testing
