#pragma once

#include "cli/compile_flags.h"

namespace tw::cli {

/// `tune`. The flags must outlive it.
runner::Command tune_command(CompileFlags& flags);

}  // namespace tw::cli
