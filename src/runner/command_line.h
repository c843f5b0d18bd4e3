// Commands as plain data, so that only one file includes the slow headers of the parser.
#pragma once

#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace tw::runner {

/// A mistake in the command line itself, for exit status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Option {
  std::string names;  ///< Such as "-o,--output". A name without dashes is a required operand.
  std::string value_name;
  std::string help;

  /// A switch, a positive number, a text, or a text that may be given many times.
  std::variant<bool*, int*, std::string*, std::vector<std::string>*> value;

  std::vector<std::string> choices;  ///< If not empty, the only texts that are accepted.
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Option> options;
  std::function<void()> run;
};

/// Runs the command that the arguments name, reports any error, and returns the exit status.
int run_command_line(const std::string& program, const std::string& help,
                     std::span<const Command> commands, int argc, const char* const* argv);

}  // namespace tw::runner
