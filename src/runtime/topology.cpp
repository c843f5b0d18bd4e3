#include "runtime/topology.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <set>

namespace tw::runtime {
namespace {

/// One `cpu_set_t` ends at 1,024 CPUs.
using Mask = std::array<cpu_set_t, 16>;

std::string first_line(const std::string& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

std::string about_cpu(int cpu, const std::string& file, const std::string& root) {
  return first_line(root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/" + file);
}

/// A file that tells a core's speed, and the share of the fastest under which a core is little.
struct Measure {
  const char* file;
  double little;
};

// A little core has a third of the capacity of a big one, but up to 78% of its clock.
constexpr Measure measures[]{{"cpu_capacity", 0.45}, {"cpufreq/cpuinfo_max_freq", 0.8}};

struct Core {
  int cpu;
  long long speed = 0;
  bool little = false;
};

/// One CPU of each physical core, the fastest first.
std::vector<Core> physical_cores(std::span<const int> cpus, const std::string& root) {
  std::vector<Core> cores;
  std::set<std::string> seen;
  for (const int cpu : cpus) {
    const std::string siblings = about_cpu(cpu, "topology/thread_siblings_list", root);
    if (siblings.empty() || seen.insert(siblings).second) cores.push_back({cpu});
  }
  if (cores.empty()) return cores;
  for (const Measure& measure : measures) {
    for (Core& core : cores) {
      core.speed = std::strtoll(about_cpu(core.cpu, measure.file, root).c_str(), nullptr, 10);
    }
    // Kernels that do not know the capacities give every core the same.
    const auto [slowest, fastest] = std::ranges::minmax(cores, {}, &Core::speed);
    if (slowest.speed <= 0 || slowest.speed == fastest.speed) continue;
    for (Core& core : cores) core.little = core.speed < measure.little * fastest.speed;
    std::ranges::stable_sort(cores, std::greater(), &Core::speed);
    break;
  }
  return cores;
}

/// Little cores add little and lengthen the end of every loop, unless they are nearly all there is.
int cores_worth_using(const std::vector<Core>& cores) {
  const auto big = std::ranges::count(cores, false, &Core::little);
  const auto little = std::ssize(cores) - big;
  return static_cast<int>(little > 3 * big ? big + little : big);
}

/// The cores that one cgroup's own quota pays for, rounded up.
int quota_of(const std::string& folder) {
  std::string text = first_line(folder + "/cpu.max");
  if (text.empty()) {
    text =
        first_line(folder + "/cpu.cfs_quota_us") + " " + first_line(folder + "/cpu.cfs_period_us");
  }
  char* rest = nullptr;
  const long long quota = std::strtoll(text.c_str(), &rest, 10);
  const long long period = std::strtoll(rest, nullptr, 10);
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<long long>((quota - 1) / period + 1, INT_MAX));
}

/// Of a cgroup and its ancestors. A container may see its own as the top of the mount.
int tightest_quota(const std::string& mount, std::string path) {
  int cores = quota_of(mount);
  for (; path.starts_with('/'); path.resize(path.rfind('/'))) {
    cores = std::min(cores, quota_of(mount + path));
  }
  return cores;
}

int cgroup_quota(const std::string& root) {
  int cores = INT_MAX;
  std::ifstream groups(root + "/proc/self/cgroup");
  // A line is "id:controllers:path". Version 2 lists no controllers.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // Version 1 is mounted under the names of its controllers, or as "cpu", or both.
    const std::string mounts = root + "/sys/fs/cgroup/";
    cores = std::min(cores, tightest_quota(mounts + controllers, path));
    if (!controllers.empty()) cores = std::min(cores, tightest_quota(mounts + "cpu", path));
  }
  return cores;
}

}  // namespace

std::vector<int> allowed_cpus() {
  Mask mask{};
  std::vector<int> cpus;
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return cpus;
  const int count = CPU_COUNT_S(sizeof mask, mask.data());
  for (int cpu = 0; cpus.size() < count; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

void allow_cpus(std::span<const int> cpus) {
  Mask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  sched_setaffinity(0, sizeof mask, mask.data());
}

int usable_cores(std::span<const int> cpus, const std::string& root) {
  return std::max(1, std::min(cores_worth_using(physical_cores(cpus, root)), cgroup_quota(root)));
}

std::vector<int> best_first(std::span<const int> cpus, const std::string& root) {
  std::vector<int> order;
  for (const Core& core : physical_cores(cpus, root)) order.push_back(core.cpu);
  for (const int cpu : cpus) {
    if (std::ranges::find(order, cpu) == order.end()) order.push_back(cpu);
  }
  return order;
}

}  // namespace tw::runtime
