#pragma once

#include <cstdint>

namespace tw::runtime {

constexpr int max_threads = 1024;

/// `requested`, or for 0 the default: TILEWRIGHT_NUM_THREADS, else the usable cores.
/// Throws `InvalidInput` for a count that is out of range.
int thread_count(std::int64_t requested);

/// Whether TILEWRIGHT_PIN_THREADS asks to keep each worker on one CPU.
bool pinning_requested();

}  // namespace tw::runtime
