#include "import/language/rotary.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "ops/terms.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::language {
namespace {

constexpr double turn = 2 * std::numbers::pi;

struct Frequencies {
  Reals usual;           ///< By pair, in radians a position.
  Reals beyond;          ///< If there are any, they serve a run that passes the original context.
  double magnitude = 1;  ///< Of the cosines and sines.
};

std::int64_t original_context(const Config& rope) {
  return rope.count("original_max_position_embeddings", rope.count("max_position_embeddings"));
}

double stretch(const Config& rope) {
  return rope.positive("factor", rope.positive("max_position_embeddings") /
                                     static_cast<double>(original_context(rope)));
}

Reals divided(Reals frequencies, const Config& rope, std::string_view key) {
  const Reals divisors = rope.numbers(key);
  if (divisors.size() != frequencies.size()) {
    throw InvalidModel(fmt::format("{} has {} factors, but a head has {} pairs", rope.label(key),
                                   divisors.size(), frequencies.size()));
  }
  std::ranges::transform(frequencies, divisors, frequencies.begin(), std::divides());
  return frequencies;
}

void linear(const Config& rope, Frequencies& f) {
  for (double& frequency : f.usual) frequency /= rope.positive("factor");
}

void llama3(const Config& rope, Frequencies& f) {
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  for (double& frequency : f.usual) {
    const double turns = static_cast<double>(original_context(rope)) * frequency / turn;
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    frequency *= std::lerp(1 / rope.positive("factor"), 1.0, kept);
  }
}

void yarn(const Config& rope, Frequencies& f) {
  const auto pairs = static_cast<double>(f.usual.size());
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(static_cast<double>(original_context(rope)) / (turn * times)) /
           std::log(rope.positive("rope_theta"));
  };
  double low = pair_that_turns(rope.positive("beta_fast", 32));
  double high = pair_that_turns(rope.positive("beta_slow", 1));
  if (rope.number("truncate") != 0)
    std::tie(low, high) = std::pair(std::floor(low), std::ceil(high));
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  for (std::size_t j = 0; j < f.usual.size(); ++j) {
    const double slowed = (static_cast<double>(j) - low) / (high == low ? 1e-3 : high - low);
    f.usual[j] *= std::lerp(1.0, 1 / stretch(rope), std::clamp(slowed, 0.0, 1.0));
  }
  const auto growth = [&](double rate) {
    return 1 + 0.1 * rate * std::log(std::max(stretch(rope), 1.0));
  };
  f.magnitude = rope.flag("mscale") && rope.flag("mscale_all_dim")
                    ? growth(rope.positive("mscale")) / growth(rope.positive("mscale_all_dim"))
                    : growth(1);
}

void longrope(const Config& rope, Frequencies& f) {
  f.beyond = divided(f.usual, rope, "long_factor");
  f.usual = divided(f.usual, rope, "short_factor");
  if (stretch(rope) > 1)
    f.magnitude = std::sqrt(1 + std::log(stretch(rope)) / std::log(original_context(rope)));
}

struct Scaling {
  std::string_view name;
  void (*apply)(const Config& rope, Frequencies& f);
};

constexpr auto scalings = std::to_array<Scaling>({{"default", [](const Config&, Frequencies&) {}},
                                                  {"linear", linear},
                                                  {"llama3", llama3},
                                                  {"yarn", yarn},
                                                  {"longrope", longrope},
                                                  {"su", longrope}});

/// Versions 4 and 5 of transformers keep them in different places.
Config rotary_settings(const Config& config, bool is_local) {
  Config rope = config.section(is_local ? "rope_parameters.sliding_attention" : "rope_scaling");
  if (!rope.lists("rope_type")) rope.alias("rope_type", "type");
  if (is_local) {
    rope.fill_from({{"rope_theta", config.positive("rope_local_base_freq")}});
  } else {
    rope.fill_from(config.section("rope_parameters.full_attention"));
    rope.fill_from(config.section("rope_parameters"));
  }
  if (!rope.lists("rope_type")) rope.alias("rope_type", "type");
  rope.fill_from(config);
  const std::string original = "original_max_position_embeddings";
  if (config.number(original)) rope.set(original, config.positive(original));
  return rope;
}

const Scaling& scaling_of(const Config& rope) {
  std::string name = rope.text("rope_type").value_or("default");
  if (name == "yarn" && rope.lists("long_factor")) name = "longrope";  // As early Phi-3 has it.
  const auto* const found = std::ranges::find(scalings, name, &Scaling::name);
  if (found != scalings.end()) return *found;
  std::vector<std::string> known;
  for (const Scaling& scaling : scalings) known.emplace_back(scaling.name);
  throw Unsupported(fmt::format("the rotary scaling {} is not supported; those that are: {}",
                                quote(name), join(known)));
}

std::int64_t count_pairs(const Family& family, const Config& rope, std::int64_t head_size) {
  const auto whole = static_cast<double>(head_size);
  const double turned =
      std::floor(rope.positive("rotary_dim", whole * rope.positive("partial_rotary_factor", 1)));
  const bool may_be_partial = family.has("partial_rotary_factor");
  if (turned < 2 || turned > whole || std::fmod(turned, 2) != 0 ||
      (turned < whole && !may_be_partial)) {
    throw InvalidModel(fmt::format("{} cannot rotate {} of the {} elements of a head",
                                   family.model_type, turned, head_size));
  }
  return static_cast<std::int64_t>(turned) / 2;
}

/// In units of 2^-64 turns. Their products with positions wrap around at a whole turn, so an angle
/// is as accurate at the end of the context as at its start, with no double precision.
Term fixed_point(Composer& composer, const Reals& frequencies) {
  const Array steps(DType::UInt64, {1, 1, std::ssize(frequencies)});
  std::ranges::transform(frequencies, steps.data<std::uint64_t>(), [](double frequency) {
    if (!std::isfinite(frequency) || frequency < 0)
      throw InvalidModel(fmt::format("the rotary settings give a frequency of {}", frequency));
    return static_cast<std::uint64_t>(std::fmod(frequency / turn, 1) * 0x1p64);
  });
  return composer.constant(steps);
}

}  // namespace

std::int64_t short_context(const Checkpoint& model) {
  if (model.family->classic) return 0;
  const Config rope = rotary_settings(model.config, false);
  return scaling_of(rope).apply == longrope ? original_context(rope) : 0;
}

RotaryTables rotary_tables(const Checkpoint& model, std::int64_t head_size, bool is_local,
                           const Term& positions, const Expr& length) {
  const Config rope = rotary_settings(model.config, is_local);
  const std::int64_t pairs = count_pairs(*model.family, rope, head_size);
  Frequencies f;
  for (std::int64_t j = 0; j < pairs; ++j) {
    f.usual.push_back(std::pow(rope.positive("rope_theta"),
                               -static_cast<double>(j) / static_cast<double>(pairs)));
  }
  scaling_of(rope).apply(rope, f);
  if (rope.lists("divisors")) f.usual = divided(f.usual, rope, "divisors");
  const double magnitude = rope.positive("attention_factor", f.magnitude);

  Composer& composer = positions.composer();
  Term steps = fixed_point(composer, f.usual);
  if (!f.beyond.empty()) {
    steps = where(composer.scalar(DType::Bool, length > original_context(rope)),
                  fixed_point(composer, f.beyond), steps);
  }
  const Term phases = cast(DType::UInt64, along_axis(positions, 0, 3)) * steps;
  const Term angles =
      cast(DType::Float32, cast(DType::Int32, elementwise("shift_right", {phases, 32}))) *
      (turn * 0x1p-32);
  return {cos(angles) * magnitude, sin(angles) * magnitude};
}

}  // namespace tw::language
