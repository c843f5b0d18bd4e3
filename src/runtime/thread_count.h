#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tw::runtime {

constexpr int max_threads = 1024;

/// How many threads are worth running on the CPUs of an affinity mask: the least of their physical
/// cores and the process's cgroup quota. `root` is put in front of the paths in /sys and /proc.
int usable_cores(std::span<const int> cpus, const std::string& root = "");

/// `requested`, or for 0 the default: TILEWRIGHT_NUM_THREADS, else the usable cores.
/// Throws `InvalidInput` for a count that is out of range.
int thread_count(std::int64_t requested);

}  // namespace tw::runtime
