// The settings of a model, under the names that transformers gives them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/attrs.h"

namespace tw::language {

/// The key of a nested setting is its path, with dots. Each getter gives nothing for a setting that
/// is absent or null, and throws `InvalidModel` at one of another kind.
class Config {
 public:
  using Null = std::monostate;
  using Texts = std::vector<std::string>;
  using Setting = std::variant<Null, double, std::string, Reals, Texts>;  ///< A flag is 0 or 1.

  Config(std::initializer_list<std::pair<std::string, Setting>> settings = {});

  /// `label` is the file's own name for it, if that differs.
  void set(const std::string& key, Setting setting, std::string label = {});

  /// Gives `key` the value of `other`, if there is one.
  void alias(const std::string& key, std::string_view other);

  /// Takes over the settings whose keys it does not list yet.
  void fill_from(const Config& other);

  /// The settings below `key`.
  Config section(std::string_view key) const;

  bool lists(std::string_view key) const { return entries_.contains(key); }  ///< If only as null.
  bool flag(std::string_view key) const { return number(key).value_or(0) != 0; }
  std::optional<double> number(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  Reals numbers(std::string_view key) const;
  Texts texts(std::string_view key) const;

  // These throw if there is neither a setting nor a fallback.
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  std::int64_t count(std::string_view key, std::optional<std::int64_t> fallback = {}) const;

  /// How a message names the setting.
  std::string label(std::string_view key) const;

 private:
  struct Entry {
    Setting setting;
    std::string label;
  };

  template <class T>
  std::optional<T> get(std::string_view key, std::string_view kind) const;

  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace tw::language
