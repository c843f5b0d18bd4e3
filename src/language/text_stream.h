#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace tw::language {

/// Turns the bytes of tokens into text as they come. It holds back an unfinished character, and
/// whatever may be the start of a stop string.
class TextStream {
 public:
  explicit TextStream(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  /// Gives the text that is now certain, which may be empty. After the last bytes that is all.
  std::string push(std::string_view bytes, bool are_last);

  /// Whether a stop string has come. The text ends before it.
  bool stops_at(std::string_view text) const { return std::ranges::count(stops_, text) > 0; }
  bool has_stopped() const { return has_stopped_; }

 private:
  std::vector<std::string> stops_;
  std::string bytes_, held_;
  bool has_stopped_ = false;
};

}  // namespace tw::language
