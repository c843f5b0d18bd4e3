// What Linux says about the cores. `root` is put in front of the paths in /sys and /proc.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace tw::runtime {

/// The calling thread's affinity mask.
std::vector<int> allowed_cpus();

/// Sets that mask if the system allows it.
void allow_cpus(std::span<const int> cpus);

/// How many threads are worth running on `cpus`: the least of their physical cores and the
/// process's cgroup quota. Where there are big and little cores, only the big ones count.
int usable_cores(std::span<const int> cpus, const std::string& root = "");

/// `cpus` in the order in which to use them: one of each physical core from the fastest to the
/// slowest, and then their siblings.
std::vector<int> best_first(std::span<const int> cpus, const std::string& root = "");

}  // namespace tw::runtime
