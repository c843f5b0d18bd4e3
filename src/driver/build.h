#pragma once

#include "driver/compile.h"
#include "driver/program.h"

namespace tw {

/// The program that checks a user's sizes and indices, and runs the kernel.
Program plan_kernel(const Schedule& schedule, const Target& target);

/// `tw::build`, short of making a model.
Compiled compile_kernel(const Schedule& schedule, const Target& target);

}  // namespace tw
