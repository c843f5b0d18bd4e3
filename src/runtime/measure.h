#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/session.h"
#include "tilewright/timing.h"

namespace tw::runtime {

/// The model's inputs in order, with made-up ones for those that `given` lacks. Their floats and
/// narrow integers are random; wider integers and booleans are 1, since they are mostly indices and
/// masks. A size that nothing decides is 1.
std::vector<Array> sample_inputs(const Metadata& metadata, std::map<std::string, Array> given);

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
