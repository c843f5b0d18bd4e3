#pragma once

#include <string>

#include "ir/stmt.h"
#include "target/target.h"
#include "tilewright/schedule.h"

namespace tw {

/// What slows the loops of a kernel for a CPU, a remark a line. `function` is the lowered
/// `schedule`. docs/schedules.md lists the kinds of remark.
std::string report_kernel(const Function& function, const Schedule& schedule, const Target& target);

}  // namespace tw
