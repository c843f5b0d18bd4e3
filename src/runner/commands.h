// The commands that `tilewright` and `tilewright-run` share.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runner/command_line.h"
#include "runner/npy.h"
#include "runner/table.h"
#include "runtime/library.h"

namespace tw::runner {

/// How a program gets from its MODEL operand to a library.
struct ModelOpener {
  std::string help;
  std::vector<Option> options;
  std::function<std::shared_ptr<const runtime::Library>(const std::string& path)> open;

  /// The bytes of the library, which may be for another machine.
  std::function<std::vector<Array>(const std::string& path)> read;
};

/// The options that apply wherever a model runs.
struct RunFlags {
  std::vector<std::string> input_files;
  std::string input_archive;
  int threads = 0;

  /// MODEL's option, then these, then a command's `own`. These store into this object.
  std::vector<Option> options(const Option& model, const std::vector<Option>& own);

  NamedArrays read_inputs() const;
};

/// `run`, `bench` and `profile`.
std::vector<Command> running_commands(const ModelOpener& opener);

/// `doctor`. `more` gives rows for what only the calling program knows.
Command doctor_command(std::function<std::vector<Row>()> more = {});

/// `worker`.
Command worker_command();

/// Reads each NAME=FILE.npy that was given for `option`.
NamedArrays read_named_files(std::span<const std::string> assignments, std::string_view option);

/// Writes to standard output, or throws `Error`.
void print(std::string_view text);

}  // namespace tw::runner
