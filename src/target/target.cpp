#include "target/target.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>
#include <sstream>
#include <tuple>

#include "support/split.h"
#include "support/suggest.h"
#include "support/text.h"
#include "target/cuda_arch.h"
#include "target/target_list.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// In the order of `Precision`.
constexpr std::array<std::string_view, 4> precision_names{"", "tf32", "float16", "bfloat16"};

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

void set_cuda_arch(TargetRequest& request, const std::string& text) {
  const std::size_t end = std::min(text.find_first_not_of("0123456789", 3), text.size());
  const bool has_number = text.starts_with("sm_") && end >= 5 && end <= 6 && text[3] != '0';
  const int number = has_number ? std::stoi(text.substr(3)) : 0;
  const std::string letter = text.substr(end);
  const int oldest = letter.empty() ? 1 : letter == "a" ? 90 : letter == "f" ? 100 : 1000;
  if (number < oldest) {
    throw InvalidInput(
        fmt::format("unknown CUDA architecture {:?}; write one like sm_80 or sm_90a", text));
  }
  request.cuda_arch = number;
  std::erase_if(request.attributes, is_cuda_feature);
  if (!letter.empty()) request.attributes.push_back(text);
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
  if (name == "-arch") set_cuda_arch(request, values[0]);
  if (name == "-num-cores") check_cores(values[0]);
  for (const std::string& value : values) {
    if (name == "-device" || name == "-keys") check_device(request.device, value);
    if (name != "-mattr") continue;
    request.attributes.push_back(value[0] == '+' || value[0] == '-' ? value : "+" + value);
  }
}

}  // namespace

TargetRequest parse_target(std::string_view text) {
  if (is_target_list(text)) {
    throw InvalidInput(
        fmt::format("{:?} is a list of targets, but this takes one at a time, such as {:?}", text,
                    split_targets(text).back()));
  }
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
  const std::vector<std::string> kinds{"host", "llvm", "opencl", "cuda", "x86-64", "aarch64"};
  if (std::ranges::find(kinds, words[0]) == kinds.end()) refuse("target", words[0], kinds);
  TargetRequest request;
  if (words[0] == "opencl") request.device = DeviceKind::OpenCl;
  if (words[0] == "cuda") request.device = DeviceKind::Cuda;
  // Launching kernels takes no particular CPU, so the library need not demand one.
  if (request.device != DeviceKind::Cpu) request.cpu = "generic";
  for (std::size_t i = 1; i < words.size(); ++i) apply_option(request, words[i]);
  return request;
}

Precision parse_precision(std::string_view name) {
  const auto* const found = std::ranges::find(precision_names, name);
  if (found != precision_names.end())
    return static_cast<Precision>(found - precision_names.begin());
  throw InvalidInput(fmt::format("unknown precision {:?}; use one of {}", name,
                                 fmt::join(std::span(precision_names).subspan(1), ", ")));
}

std::string device_name(DeviceKind device) {
  return device == DeviceKind::Cpu ? "cpu" : device == DeviceKind::Cuda ? "cuda" : "opencl";
}

std::string cuda_arch_name(const Target& target) {
  const auto named = std::ranges::find_if(target.features, is_cuda_feature);
  return named != target.features.end() ? *named : fmt::format("sm_{}", target.cuda_arch);
}

std::string to_string(const Target& target) {
  std::string kind = target.is_gpu() ? device_name(target.device) : "llvm";
  if (target.device == DeviceKind::Cuda) kind += " -arch=" + cuda_arch_name(target);
  const std::string text = fmt::format("{} -mtriple={} -mcpu={}", kind, target.triple, target.cpu);
  return target.attributes.empty() ? text : text + " -mattr=" + target.attributes;
}

std::string record_name(const Target& target) {
  if (target.precision == Precision::Full) return to_string(target);
  return fmt::format("{} precision={}", to_string(target),
                     precision_names[static_cast<int>(target.precision)]);
}

int specificity(const std::string& kind, const Target& target) {
  const bool cpu = !target.is_gpu();
  const auto kinds = std::to_array<std::tuple<std::string, int, bool>>({
      {"any", 0, true},
      {"cpu", 1, cpu},
      {"llvm", 1, cpu},
      {"gpu", 1, !cpu},
      {"x86", 2, cpu && !target.is_arm()},
      {"arm", 2, cpu && target.is_arm()},
      {"opencl", 2, target.device == DeviceKind::OpenCl},
      {"cuda", 2, target.device == DeviceKind::Cuda},
  });
  std::vector<std::string> names;
  for (const auto& [name, level, holds] : kinds) {
    if (name == kind) return holds ? level : -1;
    names.push_back(name);
  }
  throw InvalidInput(fmt::format("the kind of target {} is not one of {}{}", quote(kind),
                                 join(names), did_you_mean(kind, names)));
}

}  // namespace tw
