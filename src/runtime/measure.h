#pragma once

#include <span>
#include <vector>

#include "runtime/session.h"
#include "tilewright/timing.h"

namespace tw::runtime {

/// Warms up, then runs for about a second. Like `profile`, it repeats the session's next run and
/// leaves its state as it is.
Timing benchmark(Session& session, std::span<const Array> inputs);

struct Profile {
  std::vector<KernelProfile> kernels;  ///< Follows `Metadata::kernels`.
  std::vector<KernelEvent> events;     ///< Of the last run.
};

Profile profile(Session& session, std::span<const Array> inputs);

double milliseconds(Clock::duration time);

}  // namespace tw::runtime
