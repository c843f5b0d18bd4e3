#include "language/sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace tw::language {
namespace {

/// A token that is e^30 times less likely than another has no say, even with a million like it.
constexpr double negligible_log_weight = -30;

template <class Number>
void check_range(const std::optional<Number>& value, const char* name, double least, double most,
                 const char* range) {
  if (value && !(*value >= least && *value <= most))
    throw InvalidInput(fmt::format("{} must be {}, not {}", name, range, *value));
}

}  // namespace

void check_options(const GenerateOptions& options) {
  constexpr double large = std::numeric_limits<double>::max();
  check_range(options.max_tokens, "max_tokens", 0, large, "0 or more");
  check_range(options.temperature, "temperature", 0, large, "0 or more");
  check_range(options.top_k, "top_k", 0, large, "0 or more");
  check_range(options.top_p, "top_p", 0, 1, "from 0 to 1");
  check_range(options.min_p, "min_p", 0, 1, "from 0 to 1");
  check_range(options.repetition_penalty, "repetition_penalty", 0.01, 100, "from 0.01 to 100");
  if (std::ranges::count(options.stop, "") > 0) throw InvalidInput("a stop string is empty");
}

Sampler::Sampler(const GenerateOptions& options, const std::map<std::string, double>& recommended)
    : random_(options.seed ? *options.seed : std::random_device()()) {
  bool is_random = options.seed.has_value();
  const auto setting = [&](const auto& given, const char* name, double neutral) {
    const auto own = recommended.find(name);
    is_random = is_random || given || own != recommended.end();
    return given ? static_cast<double>(*given) : own != recommended.end() ? own->second : neutral;
  };
  top_k_ = setting(options.top_k, "top_k", 0);
  top_p_ = setting(options.top_p, "top_p", 1);
  min_p_ = setting(options.min_p, "min_p", 0);
  temperature_ = setting(options.temperature, "temperature", is_random ? 1 : 0);
  penalty_ = setting(options.repetition_penalty, "repetition_penalty", 1);
}

void Sampler::penalize(std::span<float> logits, std::span<const Token> earlier) const {
  std::vector<bool> is_done(logits.size());
  for (const Token token : earlier) {
    if (token >= std::ssize(logits) || is_done[token]) continue;
    is_done[token] = true;
    logits[token] *= static_cast<float>(logits[token] > 0 ? 1 / penalty_ : penalty_);
  }
}

void Sampler::keep_top_k(std::span<const float> logits, float least) {
  const bool is_limited = top_k_ >= 1 && top_k_ < static_cast<double>(logits.size());
  const std::size_t count = is_limited ? static_cast<std::size_t>(top_k_) : logits.size();
  const auto keep_best = [&] {
    std::nth_element(choices_.rbegin(), choices_.rend() - count, choices_.rend());
    choices_.resize(count);
    least = choices_.back().weight;
  };
  choices_.clear();
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < least) continue;
    choices_.push_back({logits[token], token});
    if (choices_.size() == 2 * count) keep_best();
  }
  if (choices_.size() > count) keep_best();
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Choice& choice : choices_) total += choice.weight;
  return total;
}

void Sampler::keep_top_p() {
  const double total = total_weight();
  // All that are lighter than this together weigh less than what is to be dropped.
  const double least = total * (1 - top_p_) / static_cast<double>(choices_.size());
  std::erase_if(choices_,
                [&](const Choice& choice) { return choice.weight < std::min(least, 1.0); });
  std::make_heap(choices_.begin(), choices_.end());
  auto kept = choices_.end();
  double sum = 0;
  do {
    std::pop_heap(choices_.begin(), kept--);
    sum += kept->weight;
  } while (kept != choices_.begin() && sum < top_p_ * total);
  choices_.erase(choices_.begin(), kept);
}

Token Sampler::choose(std::span<float> logits, std::span<const Token> earlier) {
  if (penalty_ > 0 && penalty_ != 1) penalize(logits, earlier);
  Token likeliest = 0;
  float most = -std::numeric_limits<float>::infinity();
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] <= most) continue;
    most = logits[token];
    likeliest = token;
    if (std::isnan(most)) break;
  }
  if (!std::isfinite(most))
    throw InvalidModel("the model's logits are not finite; its weights may be damaged");
  if (!(temperature_ > 0)) return likeliest;

  const double reach = std::max(temperature_ * negligible_log_weight, -1e30);
  keep_top_k(logits, std::min(most, static_cast<float>(most + reach)));
  for (Choice& choice : choices_)
    choice.weight = std::exp(static_cast<float>((choice.weight - most) / temperature_));
  if (top_p_ < 1) keep_top_p();
  std::erase_if(choices_, [&](const Choice& choice) { return choice.weight < min_p_; });
  // In this order, a slight change of the logits seldom changes the choice.
  if (!std::ranges::is_sorted(choices_, {}, &Choice::token))
    std::ranges::sort(choices_, {}, &Choice::token);

  // The standard's distributions differ between libraries, and a seed should not.
  double rest = static_cast<double>(random_() >> 11) * 0x1p-53 * total_weight();
  for (const Choice& choice : choices_) {
    rest -= choice.weight;
    if (rest < 0) return choice.token;
  }
  return likeliest;
}

}  // namespace tw::language
