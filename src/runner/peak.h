#pragma once

namespace tw::runner {

/// The most that a number of threads can do on this machine.
struct Peak {
  double gflops = 0;                ///< Of float32 multiply-adds, in the widest vectors.
  double gigabytes_per_second = 0;  ///< Read from main memory.
};

/// Takes a few tenths of a second, and 256 MB. `threads` is 0 for the default.
Peak measure_peak(int threads);

}  // namespace tw::runner
