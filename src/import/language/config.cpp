#include "import/language/config.h"

#include <fmt/format.h>

#include <cmath>

#include "support/text.h"
#include "tilewright/error.h"

namespace tw::language {
namespace {

/// Products of two counts and a small number stay far from overflow.
constexpr std::int64_t max_count = std::int64_t{1} << 28;

}  // namespace

Config::Config(std::initializer_list<std::pair<std::string, Setting>> settings) {
  for (const auto& [key, setting] : settings) set(key, setting);
}

void Config::set(const std::string& key, Setting setting, std::string label) {
  if (label.empty()) label = key;
  entries_[key] = {std::move(setting), std::move(label)};
}

void Config::alias(const std::string& key, std::string_view other) {
  if (const auto found = entries_.find(other); found != entries_.end())
    entries_[key] = found->second;
}

void Config::fill_from(const Config& other) {
  entries_.insert(other.entries_.begin(), other.entries_.end());
}

Config Config::section(std::string_view key) const {
  const std::string prefix = std::string(key) + '.';
  Config section;
  for (const auto& [name, entry] : entries_) {
    if (name.starts_with(prefix)) section.entries_[name.substr(prefix.size())] = entry;
  }
  return section;
}

std::string Config::label(std::string_view key) const {
  const auto found = entries_.find(key);
  return "the setting " + quote(found == entries_.end() ? key : found->second.label);
}

template <class T>
std::optional<T> Config::get(std::string_view key, std::string_view kind) const {
  const auto found = entries_.find(key);
  if (found == entries_.end() || std::holds_alternative<Null>(found->second.setting))
    return std::nullopt;
  if (const T* value = std::get_if<T>(&found->second.setting)) return *value;
  throw InvalidModel(fmt::format("{} must be {}", label(key), kind));
}

std::optional<double> Config::number(std::string_view key) const {
  const std::optional<double> value = get<double>(key, "a number");
  if (value && !std::isfinite(*value)) throw InvalidModel(label(key) + " is not finite");
  return value;
}

std::optional<std::string> Config::text(std::string_view key) const {
  return get<std::string>(key, "a text");
}

Reals Config::numbers(std::string_view key) const {
  return get<Reals>(key, "a list of numbers").value_or(Reals());
}

Config::Texts Config::texts(std::string_view key) const {
  return get<Texts>(key, "a list of texts").value_or(Texts());
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const std::optional<double> given = number(key);
  if (!given && !fallback) throw InvalidModel(label(key) + " is missing");
  const double value = given ? *given : *fallback;
  if (value <= 0) throw InvalidModel(fmt::format("{} is {}, not positive", label(key), value));
  return value;
}

std::int64_t Config::count(std::string_view key, std::optional<std::int64_t> fallback) const {
  const double value = positive(key, fallback);
  if (value != std::floor(value) || value > max_count) {
    throw InvalidModel(
        fmt::format("{} is {}, not a whole number up to {}", label(key), value, max_count));
  }
  return static_cast<std::int64_t>(value);
}

}  // namespace tw::language
