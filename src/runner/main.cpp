#include "runner/commands.h"

int main(int argc, char** argv) {
  using namespace tw::runner;
  const auto open = [](const std::string& path) {
    return std::make_shared<tw::runtime::Library>(path);
  };
  std::vector<Command> commands =
      running_commands({"A library made by `tilewright compile`", {}, open});
  commands.push_back(doctor_command());
  return run_command_line("tilewright-run", "Runs compiled libraries, with no compiler.", commands,
                          argc, argv);
}
