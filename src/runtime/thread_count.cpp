#include "runtime/thread_count.h"

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <set>
#include <vector>

#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {
namespace {

std::string first_line(const std::string& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

int physical_cores(std::span<const int> cpus, const std::string& root) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    const std::string folder = root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    const std::string siblings = first_line(folder + "/topology/thread_siblings_list");
    cores.insert(siblings.empty() ? folder : siblings);
  }
  return static_cast<int>(cores.size());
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
  if (quota <= 0 || period <= 0) return max_threads;
  return static_cast<int>(std::min<long long>((quota - 1) / period + 1, max_threads));
}

int cgroup_quota(const std::string& root) {
  int cores = max_threads;
  std::ifstream groups(root + "/proc/self/cgroup");
  // A line is "id:controllers:path". Version 2 lists no controllers.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    const std::string mount =
        root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    cores = std::min(cores, quota_of(mount));
    for (; path.starts_with('/'); path.resize(path.rfind('/'))) {
      cores = std::min(cores, quota_of(mount + path));
    }
  }
  return cores;
}

std::vector<int> allowed_cpus() {
  std::vector<cpu_set_t> mask(16);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  std::vector<int> cpus;
  if (sched_getaffinity(0, bytes, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < bytes * 8; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int parse_setting(std::string_view text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || end != text.end() || count < 0 || count > max_threads) {
    throw InvalidInput("TILEWRIGHT_NUM_THREADS is " + quote(text) +
                       ", but must be a number from 1 to " + std::to_string(max_threads) +
                       ", or 0 for the default");
  }
  return count;
}

}  // namespace

int usable_cores(std::span<const int> cpus, const std::string& root) {
  return std::max(1, std::min(physical_cores(cpus, root), cgroup_quota(root)));
}

int thread_count(std::int64_t requested) {
  if (requested < 0 || requested > max_threads) {
    throw InvalidInput("the number of threads must be from 1 to " + std::to_string(max_threads) +
                       ", or 0 for the default, not " + std::to_string(requested));
  }
  const char* setting = std::getenv("TILEWRIGHT_NUM_THREADS");
  if (requested == 0 && setting != nullptr && *setting != '\0') requested = parse_setting(setting);
  return requested > 0 ? static_cast<int>(requested) : usable_cores(allowed_cpus());
}

}  // namespace tw::runtime
