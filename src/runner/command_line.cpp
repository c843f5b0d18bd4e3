#include "runner/command_line.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "support/parse_number.h"
#include "support/suggest.h"
#include "support/text.h"
#include "support/version.h"
#include "tilewright/error.h"

namespace tw::runner {
namespace {

int positive_number(const std::string& option, const std::string& text) {
  const int number = parse_number<int>(text).value_or(0);
  if (number < 1) {
    throw UsageError(option + " takes a positive whole number, not " + quote(text));
  }
  return number;
}

void store(const Option& option, const std::string& text) {
  if (text.empty()) throw UsageError("the value of " + option.names + " is empty");
  if (!option.choices.empty() && std::ranges::count(option.choices, text) == 0) {
    throw UsageError(option.names + " takes one of " + join(option.choices) + ", not " +
                     quote(text));
  }
  if (auto* const* number = std::get_if<int*>(&option.value)) {
    **number = positive_number(option.names, text);
  } else if (auto* const* single = std::get_if<std::string*>(&option.value)) {
    **single = text;
  } else {
    std::get<std::vector<std::string>*>(option.value)->push_back(text);
  }
}

void declare(CLI::App& command, const Option& option) {
  if (auto* const* flag = std::get_if<bool*>(&option.value)) {
    command.add_flag(option.names, **flag, option.help);
    return;
  }
  const auto store_all = [&option](const CLI::results_t& texts) {
    for (const std::string& text : texts) store(option, text);
    return true;
  };
  CLI::Option* declared = command.add_option(option.names, store_all, option.help);
  declared->type_name(option.value_name)->required(!option.names.starts_with('-'));
  if (std::holds_alternative<std::vector<std::string>*>(option.value)) declared->take_all();
}

/// Offers the nearest name for the first argument that the parser had no place for.
void reject_extras(const CLI::App& app) {
  const std::vector<std::string> extras = app.remaining();
  const auto extra =
      std::ranges::find_if(extras, [](const std::string& text) { return text != "--"; });
  if (extra == extras.end()) return;
  const bool is_option = extra->starts_with('-');
  std::vector<std::string> known;
  if (is_option) {
    for (const CLI::Option* option : app.get_options()) known.push_back(option->get_name());
  } else {
    for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
  }
  const std::string name = is_option ? extra->substr(0, extra->find('=')) : *extra;
  const char* kind = is_option       ? "unknown option "
                     : known.empty() ? "unexpected argument "
                                     : "unknown command ";
  throw UsageError(kind + quote(name) + did_you_mean(name, known));
}

int report(const std::string& message, int status) {
  std::fprintf(stderr, "error: %s\n", message.c_str());
  return status;
}

}  // namespace

int run_command_line(const std::string& program, const std::string& help,
                     std::span<const Command> commands, int argc, const char* const* argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A write past the limit then fails, and is cleaned up.
  CLI::App app(help, program);
  const auto wrong_usage = [&](const std::exception& error) {
    const auto chosen = app.get_subcommands();
    const std::string name = chosen.empty() ? program : program + " " + chosen[0]->get_name();
    return report(error.what() + ("\nRun `" + name + " --help` for usage."), 2);
  };
  try {
    app.set_version_flag("--version", program + " " + version);
    app.allow_extras()->require_subcommand(0, 1);
    for (const Command& command : commands) {
      CLI::App* parser = app.add_subcommand(command.name, command.help);
      for (const Option& option : command.options) declare(*parser, option);
    }
    app.parse(argc, argv);
    reject_extras(app);
    if (app.get_subcommands().empty()) throw UsageError("no command is given");
    const CLI::App& chosen = *app.get_subcommands()[0];
    reject_extras(chosen);
    std::ranges::find(commands, chosen.get_name(), &Command::name)->run();
    return 0;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return wrong_usage(error);
  } catch (const UsageError& error) {
    return wrong_usage(error);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}

}  // namespace tw::runner
