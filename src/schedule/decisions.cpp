#include "schedule/decisions.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "schedule/guesser.h"
#include "schedule/steps.h"

namespace tw {
namespace {

thread_local Decider* current = nullptr;
thread_local Guesser* guesser = nullptr;

std::vector<std::int64_t> scaled(std::int64_t size, std::initializer_list<double> factors,
                                 std::int64_t most) {
  std::vector<std::int64_t> sizes;
  for (const double factor : factors) {
    const double wanted = std::min(static_cast<double>(size) * factor, static_cast<double>(most));
    sizes.push_back(std::max<std::int64_t>(std::llround(wanted), 1));
  }
  return sizes;
}

}  // namespace

std::int64_t decide(const std::string& name, std::int64_t fallback,
                    std::vector<std::int64_t> options) {
  return current == nullptr ? fallback
                            : current->answer({name, fallback, fallback, std::move(options)});
}

bool decide(const std::string& name, bool fallback) {
  return decide(name, fallback ? 1 : 0, {0, 1}) != 0;
}

std::string of_stage(std::string_view kind, TensorId stage) {
  return std::string(kind) + " of " + std::to_string(stage);
}

std::int64_t decide_between(const std::string& name, std::int64_t fallback, std::int64_t least,
                            std::int64_t most) {
  std::vector<std::int64_t> options;
  for (std::int64_t option = least; option <= most; ++option) options.push_back(option);
  return decide(name, fallback, std::move(options));
}

std::int64_t decide_size(const std::string& name, std::int64_t fallback, std::int64_t most) {
  return decide(name, fallback, scaled(fallback, {0.125, 0.25, 0.5, 0.7, 1.4, 2, 4, 8}, most));
}

ScheduleState apply_with_decisions(ScheduleState state, std::vector<Step> steps) {
  for (Step& step : steps) {
    // The range is narrow, since the loop may go on to be unrolled.
    if (const auto factor = step.kind == StepKind::Split ? as_integer(step.factor) : std::nullopt) {
      step.factor =
          integer(DType::Int64,
                  decide("split", *factor, scaled(*factor, {0.25, 0.5, 0.75, 1.5, 2}, 1 << 20)));
    }
    state = apply_step(std::move(state), step);
  }
  return state;
}

Decider::Decider(Wishes wishes)
    : wishes_(std::move(wishes)), outer_(std::exchange(current, this)) {}

Decider::~Decider() { current = outer_; }

std::int64_t Decider::answer(Decision decision) {
  if (const int count = ++counts_[decision.name]; count > 1) {
    decision.name += " " + std::to_string(count);
  }
  std::vector<std::int64_t>& options = decision.options;
  if (guesser != nullptr && !options.empty()) decision.value = guesser->draw(options);
  options.push_back(decision.fallback);
  std::ranges::sort(options);
  options.erase(std::unique(options.begin(), options.end()), options.end());
  if (const auto wish = wishes_.find(decision.name); wish != wishes_.end()) {
    decision.value = std::ranges::min(options, {}, [&](std::int64_t option) {
      return std::abs(static_cast<double>(option) - static_cast<double>(wish->second));
    });
  }
  if (options.size() > 1) made_.push_back(decision);
  return decision.value;
}

Guesser::Guesser(std::uint64_t seed, double boldness)
    : random_(seed), is_bold_(boldness), outer_(std::exchange(guesser, this)) {}

Guesser::~Guesser() { guesser = outer_; }

std::int64_t Guesser::draw(std::span<const std::int64_t> options) {
  if (is_bold_(random_)) return options[random_() % options.size()];
  return std::ranges::max(options, {},
                          [&](std::int64_t option) { return std::ranges::count(options, option); });
}

}  // namespace tw
