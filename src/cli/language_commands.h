#pragma once

#include <span>
#include <string>

#include "cli/compile_flags.h"

namespace tw::cli {

/// Throws `InvalidInput` at a model that is no path but OWNER/NAME, which only `chat` downloads.
void refuse_hub_name(const std::string& model);

/// `generate`. `flags` must outlive it.
runner::Command generate_command(CompileFlags& flags);

/// `chat`, as the help lists it. `start_chat` does the work.
runner::Command chat_command();

/// Replaces this process by the Python package's `chat`, which parses the arguments itself. If
/// there is no Python, it reports that and gives the exit status.
int start_chat(std::span<char* const> arguments);

}  // namespace tw::cli
