#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace tw {

/// Gives nothing unless the whole text is one number that the type can hold.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, number);
  if (error != std::errc() || end != last) return std::nullopt;
  return number;
}

}  // namespace tw
