#include "target/target_list.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/split.h"
#include "target/target.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// The CPUs that an architecture's name stands for: its baseline, and each step from there that
/// brings wider vectors or a faster multiplier. Any other name stands for none.
std::vector<std::string> members_of(std::string_view name) {
  if (name == "x86-64" || name == "x86_64") {
    const std::string x86 = "llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64";
    return {x86, x86 + "-v2", x86 + "-v3", x86 + "-v4", x86 + "-v4 -mattr=+avx512vnni"};
  }
  if (name == "aarch64" || name == "arm64") {
    const std::string arm = "llvm -mtriple=aarch64-linux-gnu";
    return {arm, arm + " -mattr=+dotprod", arm + " -mattr=+dotprod,+i8mm,+bf16"};
  }
  return {};
}

std::string_view first_word(std::string_view text) {
  constexpr std::string_view spaces = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_first_of(spaces));
}

}  // namespace

bool is_target_list(std::string_view text) {
  return text.find(';') != std::string_view::npos || !members_of(first_word(text)).empty();
}

std::vector<std::string> split_targets(std::string_view text) {
  std::vector<std::string> targets;
  for (const std::string& part : split(text, ';')) {
    const std::string_view name = first_word(part);
    const std::vector<std::string> members = members_of(name);
    const std::string options = part.substr(part.find(name) + name.size());
    if (members.empty()) {
      targets.push_back(part);
    } else if (!parse_target("llvm" + options).cpu.empty()) {
      throw InvalidInput(fmt::format(
          "the target {:?} stands for several CPUs, so it takes no -mcpu; begin with llvm for one",
          name));
    }
    for (const std::string& member : members) targets.push_back(member + options);
  }
  if (targets.empty()) targets.emplace_back();
  return targets;
}

std::vector<std::string> libs_of_targets(std::string_view text) {
  std::vector<std::string> libs;
  for (const std::string& target : split_targets(text)) {
    for (const std::string& name : parse_target(target).libs) {
      if (std::ranges::count(libs, name) == 0) libs.push_back(name);
    }
  }
  return libs;
}

}  // namespace tw
