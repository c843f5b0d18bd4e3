// Characters, on utf8proc and PCRE2. Every text here is valid UTF-8, unless a comment says
// otherwise.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace tw::language {

/// Of a text that is not empty.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);

bool is_space(std::string_view character);
bool is_in_words(std::string_view character);  ///< As a pattern's \w.

/// `form` is "NFC", "NFD", "NFKC" or "NFKD".
std::string normalize(std::string_view text, std::string_view form);

/// Takes the characters from the front of any bytes, with U+FFFD for each sequence that is none.
/// What may yet become a character stays behind, unless these are the last bytes.
std::string take_characters(std::string& bytes, bool are_last);

/// A compiled pattern, which any number of threads may use.
class Regex {
 public:
  /// Throws `Unsupported` if PCRE2 does not understand the pattern.
  explicit Regex(const std::string& pattern);

  /// Visits the whole text in order, as matches and the stretches between them. None is empty.
  void split(std::string_view text,
             const std::function<void(std::string_view piece, bool is_match)>& visit) const;

 private:
  std::shared_ptr<const void> code_;
};

}  // namespace tw::language
