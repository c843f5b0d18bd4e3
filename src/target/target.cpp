#include "target/target.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "support/split.h"
#include "support/suggest.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// The oldest that current versions of NVRTC serve. Newer devices compile its PTX.
constexpr int default_cuda_arch = 75;

[[noreturn]] void refuse(std::string_view what, const std::string& name,
                         const std::vector<std::string>& known) {
  throw InvalidInput(fmt::format("unknown {} {:?}{}", what, name, did_you_mean(name, known)));
}

/// TVM picks schedules by `-device` and `-keys`. Here the rest of the target decides them.
void check_device(DeviceKind kind, const std::string& name) {
  std::vector<std::string> known{kind == DeviceKind::Cpu ? "cpu" : "gpu"};
  if (kind == DeviceKind::Cpu) known.emplace_back("arm_cpu");
  if (kind != DeviceKind::Cpu) known.push_back(device_name(kind));
  if (kind == DeviceKind::OpenCl) known.insert(known.end(), {"adreno", "intel_graphics", "mali"});
  if (std::ranges::find(known, name) == known.end()) refuse("device", name, known);
}

/// TVM's tuner demands this option. Here one library suits any number of cores.
void check_cores(const std::string& text) {
  if (text[0] == '0' || text.find_first_not_of("0123456789") != std::string::npos) {
    throw InvalidInput(fmt::format("-num-cores must be a positive number, not {:?}", text));
  }
}

int parse_cuda_arch(const std::string& text) {
  const std::size_t digits = text.size() - 3;
  if (!text.starts_with("sm_") || digits < 2 || digits > 3 || text[3] == '0' ||
      text.find_first_not_of("0123456789", 3) != std::string::npos) {
    throw InvalidInput(fmt::format("unknown CUDA architecture {:?}; write one like sm_80", text));
  }
  return std::stoi(text.substr(3));
}

void apply_option(TargetRequest& request, const std::string& option) {
  const std::size_t equals = option.find('=');
  std::string name = option.substr(0, equals);
  if (name.starts_with("--")) name.erase(0, 1);
  std::vector<std::string> known{"-mcpu", "-mtriple", "-mattr",    "-device",
                                 "-keys", "-libs",    "-num-cores"};
  if (request.device == DeviceKind::Cuda) known.emplace_back("-arch");
  if (std::ranges::find(known, name) == known.end()) refuse("target option", name, known);
  const auto values = split(equals == std::string::npos ? "" : option.substr(equals + 1), ',');
  const bool is_list = name == "-mattr" || name == "-libs" || name == "-keys";
  if (values.empty() || (values.size() > 1 && !is_list)) {
    throw InvalidInput(fmt::format("the target option {:?} needs one value", option));
  }
  if (name == "-libs") request.libs.insert(request.libs.end(), values.begin(), values.end());
  if (name == "-mcpu") request.cpu = values[0];
  if (name == "-mtriple") request.triple = values[0];
  if (name == "-arch") request.cuda_arch = parse_cuda_arch(values[0]);
  if (name == "-num-cores") check_cores(values[0]);
  for (const std::string& value : values) {
    if (name == "-device" || name == "-keys") check_device(request.device, value);
    if (name != "-mattr") continue;
    request.attributes.push_back(value[0] == '+' || value[0] == '-' ? value : "+" + value);
  }
}

}  // namespace

TargetRequest parse_target(std::string_view text) {
  std::vector<std::string> words;
  std::istringstream stream{std::string(text)};
  for (std::string word; stream >> word;) {
    // TVM also takes a value after a space.
    const bool is_value =
        words.size() > 1 && word[0] != '-' && words.back().find('=') == std::string::npos;
    if (is_value) {
      words.back() += "=" + word;
    } else {
      words.push_back(word);
    }
  }
  if (words.empty()) throw InvalidInput("the target is empty; try \"host\"");
  const std::vector<std::string> kinds{"host", "llvm", "opencl", "cuda"};
  if (std::ranges::find(kinds, words[0]) == kinds.end()) refuse("target", words[0], kinds);
  TargetRequest request;
  if (words[0] == "opencl") request.device = DeviceKind::OpenCl;
  if (words[0] == "cuda") request = {.device = DeviceKind::Cuda, .cuda_arch = default_cuda_arch};
  // Launching kernels takes no particular CPU, so the library need not demand one.
  if (request.device != DeviceKind::Cpu) request.cpu = "generic";
  for (std::size_t i = 1; i < words.size(); ++i) apply_option(request, words[i]);
  return request;
}

int Target::vector_bytes() const { return has("avx512f") ? 64 : has("avx") ? 32 : 16; }

int Target::vector_registers() const { return is_arm() || has("avx512f") ? 32 : 16; }

std::int64_t Target::private_cache() const {
  // In KiB, by the first prefix of the CPU's name that matches.
  static constexpr auto sizes = std::to_array<std::pair<std::string_view, int>>({
      {"znver4", 1024},
      {"znver5", 1024},
      {"znver", 512},
      {"icelake-client", 512},
      {"icelake-server", 1280},
      {"tigerlake", 1280},
      {"alderlake", 1280},
      {"raptorlake", 2048},
      {"sapphirerapids", 2048},
      {"emeraldrapids", 2048},
      {"graniterapids", 2048},
      {"neoverse", 1024},
      {"cortex-x", 1024},
      {"apple", 2048},
  });
  for (const auto& [prefix, size] : sizes) {
    if (cpu.starts_with(prefix)) return size * 1024L;
  }
  return (has("avx512f") ? 1024 : 256) * 1024L;
}

std::string device_name(DeviceKind device) {
  return device == DeviceKind::Cpu ? "cpu" : device == DeviceKind::Cuda ? "cuda" : "opencl";
}

std::string to_string(const Target& target) {
  std::string kind = target.is_gpu() ? device_name(target.device) : "llvm";
  if (target.device == DeviceKind::Cuda) kind += fmt::format(" -arch=sm_{}", target.cuda_arch);
  const std::string text = fmt::format("{} -mtriple={} -mcpu={}", kind, target.triple, target.cpu);
  return target.attributes.empty() ? text : text + " -mattr=" + target.attributes;
}

}  // namespace tw
