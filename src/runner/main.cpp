#include "runner/commands.h"
#include "support/files.h"

int main(int argc, char** argv) {
  using namespace tw::runner;
  const auto open = [](const std::string& path) {
    return std::make_shared<tw::runtime::Library>(path);
  };
  const auto read = [](const std::string& path) { return std::vector{tw::map_file(path)}; };
  std::vector<Command> commands =
      running_commands({"A library made by `tilewright compile`", {}, open, read});
  commands.push_back(doctor_command());
  commands.push_back(worker_command());
  return run_command_line("tilewright-run", "Runs compiled libraries, with no compiler.", commands,
                          argc, argv);
}
