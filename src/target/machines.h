// The numbers that schedules know a machine by. machines.cpp has a row for each machine.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>

namespace tw {

constexpr int cache_line = 64;

struct Cache {
  std::int64_t kib;
  int ways;

  std::int64_t bytes() const { return kib * 1024; }

  /// Addresses this far apart compete for the ways of one set.
  std::int64_t way_bytes() const { return bytes() / ways; }
};

/// One core of a CPU. The defaults are cautious, and a row states only what differs from them.
struct Machine {
  int vector_bytes = 16;
  int vector_registers = 16;

  /// The general registers that loops leave free to hold the addresses of rows.
  int address_registers = 8;

  // Of whole vectors, in cycles.
  double multiply_add_units = 2;
  double multiply_add_latency = 4;
  double loads_per_cycle = 2;

  /// The cache lines of weights that must share each broadcast number to run at full speed.
  int lines_per_broadcast = 1;

  Cache first_cache{32, 8};
  Cache private_cache{256, 8};  ///< The largest that the core does not share.

  double memory_bytes_per_cycle = 6;

  /// The cycles that each vector waits for memory where nothing has prefetched it.
  double cold_cycles = 8;

  /// By name, the multipliers whose rate here is not that of their own row.
  std::map<std::string_view, double> rates;
};

/// A GPU. The defaults are what every device has, or else those of a middling one.
struct Gpu {
  std::int64_t warp = 32;
  std::int64_t multiprocessors = 64;
  std::int64_t shared_bytes = 32 * 1024L;  ///< For a block's arrays of a fixed size.
  std::int64_t register_bytes = 1024;      ///< Of one thread.
};

struct Target;

// The rows for a target whose CPU, features and device are settled.
Machine find_machine(const Target& target);
Gpu find_gpu(const Target& target);

}  // namespace tw
