#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "tilewright/signature.h"

namespace tw {

/// The latency of whole runs.
struct Timing {
  double median_ms = 0;
  double min_ms = 0;
  std::int64_t runs = 0;
  std::map<std::string, std::int64_t> sizes;  ///< The open sizes that were chosen for them.
};

/// What one kernel does in one run of its model.
struct KernelProfile : KernelInfo {
  std::int64_t calls = 0;
  double ms = 0;     ///< The median over several runs.
  double share = 0;  ///< Of the time of all kernels, from 0 to 1.
  std::int64_t flops = 0;
  std::int64_t bytes = 0;
};

}  // namespace tw
