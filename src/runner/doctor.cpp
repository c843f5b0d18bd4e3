#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "runner/commands.h"
#include "runner/inflate.h"
#include "runtime/cpu.h"
#include "runtime/device/device.h"
#include "runtime/plugins/plugin.h"
#include "runtime/thread_count.h"
#include "support/text.h"
#include "support/version.h"
#include "tilewright/error.h"

namespace tw::runner {
namespace {

std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) {
      return fmt::format("{} ({})", line.substr(colon + 2), host_architecture());
    }
  }
  return std::string(host_architecture());
}

/// A target string by which a compiler elsewhere can build for this machine.
std::string portable_target() {
  const std::vector<std::string> features = host_features();
  return fmt::format("llvm -mtriple={}-linux-{}{}", host_architecture(), host_system(),
                     features.empty() ? "" : " -mattr=+" + join(features, ",+"));
}

std::string device_status(std::string_view kind) try {
  return printable(runtime::open_device(kind)->name());
} catch (const Error& error) {
  return std::string("missing: ") + error.what();
}

}  // namespace

Command doctor_command(std::function<std::vector<Row>()> more) {
  const auto run = [more = std::move(more)] {
    std::vector<Row> rows{
        {"version", fmt::format("{}, for libraries up to format {}", version, abi::format_version)},
        {"cpu", cpu_name()},
        {"target", portable_target()},
        {"threads", std::to_string(runtime::thread_count(0))},
        {"opencl", device_status("opencl")},
        {"cuda", device_status("cuda")},
        {"zlib", has_zlib() ? "found" : "missing; install zlib1g to read compressed .npz files"}};
    for (const auto& [name, status] : runtime::describe_libraries()) rows.push_back({name, status});
    if (more) std::ranges::move(more(), std::back_inserter(rows));
    print(format_table(rows, "<<"));
  };
  return {"doctor", "Describe this machine, and the libraries that are found or missing", {}, run};
}

}  // namespace tw::runner
