#include "runtime/topology.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "common/scratch.h"

namespace tw::testing {
namespace {

using runtime::best_first;
using runtime::usable_cores;
using ::testing::ElementsAre;

constexpr std::array eight_cpus{0, 1, 2, 3, 4, 5, 6, 7};

TEST(UsableCores, SiblingThreadsCountOnce) {
  const Scratch root;
  for (const int cpu : eight_cpus) {
    root.write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
               fmt::format("{},{}\n", cpu % 4, cpu % 4 + 4));
  }
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 4);
  EXPECT_EQ(usable_cores(std::array{0, 4, 5}, root.root()), 2);
  EXPECT_THAT(best_first(std::array{0, 4, 5}, root.root()), ElementsAre(0, 5, 4));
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

TEST(UsableCores, AContainerSeesItsQuotaAtTheTopOfAJointMount) {
  const Scratch root;
  root.write("proc/self/cgroup", "4:cpu,cpuacct:/docker/1234\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 2);
}

void describe(const Scratch& root, std::string_view file, const std::vector<int>& values) {
  for (int cpu = 0; cpu < values.size(); ++cpu) {
    root.write(fmt::format("sys/devices/system/cpu/cpu{}/{}", cpu, file),
               fmt::format("{}\n", values[cpu]));
  }
}

TEST(UsableCores, LittleCoresAreLeftOut) {
  const Scratch root;
  describe(root, "cpu_capacity", {280, 280, 280, 280, 850, 850, 850, 1024});
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 4);
  EXPECT_THAT(best_first(eight_cpus, root.root()), ElementsAre(7, 4, 5, 6, 0, 1, 2, 3));
}

TEST(UsableCores, LittleCoresCountWhereTheyAreNearlyAllThereIs) {
  const Scratch root;
  describe(root, "cpu_capacity", {280, 280, 280, 280, 280, 280, 280, 1024});
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 8);
  EXPECT_EQ(usable_cores(std::array{0, 1, 2}, root.root()), 3);
}

TEST(UsableCores, ClocksDecideWhereCapacitiesSayNothing) {
  const Scratch root;
  describe(root, "cpufreq/cpuinfo_max_freq", {1416, 1416, 1416, 1416, 1416, 1416, 1800, 1800});
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 2);
  describe(root, "cpu_capacity", std::vector(8, 1024));
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 2);
}

TEST(UsableCores, AFavouredCoreDoesNotMakeTheOthersLittle) {
  const Scratch root;
  describe(root, "cpufreq/cpuinfo_max_freq", {4900, 4900, 5100, 5100, 4900, 4900, 4900, 4900});
  EXPECT_EQ(usable_cores(eight_cpus, root.root()), 8);
}

}  // namespace
}  // namespace tw::testing
