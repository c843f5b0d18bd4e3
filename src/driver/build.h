#pragma once

#include "driver/compile.h"
#include "driver/program.h"

namespace tw {

/// The program that checks a user's sizes and indices, and runs the kernel.
Program plan_kernel(const Schedule& schedule, const Target& target);

/// `tw::build`, short of making a model. `choice` may give the kernel's `schedule` and `reason`.
Compiled compile_kernel(const Schedule& schedule, const Target& target,
                        const KernelInfo& choice = {});

}  // namespace tw
