#pragma once

#include "cli/compile_flags.h"
#include "runner/command_line.h"

namespace tw::cli {

/// `verify`. The flags must outlive the command.
runner::Command verify_command(CompileFlags& flags);

}  // namespace tw::cli
