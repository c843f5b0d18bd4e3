#include "driver/targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "codegen/codegen.h"
#include "runtime/cpu.h"
#include "support/text.h"
#include "target/multipliers.h"
#include "target/target_list.h"
#include "tilewright/error.h"

namespace tw {
namespace {

auto merit(const Target& target) {
  const auto rate = [&](DType weights) {
    return fastest_multiplier(target, {.weights = weights, .max_rows = 2}).rate;
  };
  return std::tuple(target.vector_bytes(), rate(DType::Float32), rate(DType::Int8),
                    needed_features(target).size());
}

/// A loader takes the first that can run, so it would never reach a target behind one that needs
/// only some of its features, whatever their merits.
std::vector<Target> best_first(std::vector<Target> targets) {
  std::ranges::stable_sort(targets, std::greater(), merit);
  std::vector<Target> ordered;
  for (const Target& target : targets) {
    const auto hides_it = [&](const Target& other) {
      return std::ranges::all_of(needed_features(other),
                                 [&](const std::string& feature) { return target.has(feature); });
    };
    ordered.insert(std::ranges::find_if(ordered, hides_it), target);
  }
  return ordered;
}

void check_belongs(const Target& target, const std::string& text, const Target& first) {
  if (target.is_gpu())
    throw InvalidInput(fmt::format("a list of targets is for CPUs, but it has {:?}", text));
  if (target.triple != first.triple) {
    throw InvalidInput(fmt::format("one library cannot serve both {} and {}; compile one for each",
                                   first.triple, target.triple));
  }
}

}  // namespace

std::vector<Target> resolve_targets(std::string_view text, std::string_view precision) {
  const std::vector<std::string> texts = split_targets(text);
  if (texts.size() == 1) return {resolve_target(texts[0], precision)};
  std::vector<Target> targets;
  for (const std::string& one : texts) {
    Target target = resolve_target(one, precision);
    check_belongs(target, one, targets.empty() ? target : targets[0]);
    if (std::ranges::count(targets, needed_features(target), needed_features) == 0)
      targets.push_back(std::move(target));
  }
  return best_first(std::move(targets));
}

std::string to_string(std::span<const Target> targets) {
  std::vector<std::string> texts;
  for (const Target& target : targets) texts.push_back(to_string(target));
  return join(texts, "; ");
}

std::vector<std::string> needed_features(const Target& target) {
  std::vector<std::string> features;
  for (const std::string_view feature : detectable_features()) {
    if (target.has(std::string(feature))) features.emplace_back(feature);
  }
  return features;
}

}  // namespace tw
