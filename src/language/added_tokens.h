#pragma once

#include <bitset>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "import/text/vocabulary.h"
#include "tilewright/language.h"

namespace tw::language {

/// Finds the tokens that are cut out of a text whole: the leftmost first, and of those the longest.
class AddedTokens {
 public:
  /// `entry` must outlive this.
  void add(std::string_view spelling, Token token, const TokenEntry& entry);

  /// Appends these tokens to `tokens`, and has `encode` append those of each stretch between them.
  /// A control token is found only where `is_special` is set for each of its bytes.
  void cut(std::string_view text, const std::vector<bool>& is_special, std::vector<Token>& tokens,
           const std::function<void(std::string_view)>& encode) const;

 private:
  /// A node of the trie of spellings.
  struct Prefix {
    const TokenEntry* entry = nullptr;  ///< Null unless a spelling ends here.
    Token token = -1;
    std::size_t size = 0;
  };

  const Prefix* longest_at(std::string_view text, std::size_t start,
                           const std::vector<bool>& is_special) const;

  std::vector<Prefix> prefixes_{Prefix()};
  std::unordered_map<std::size_t, std::size_t> longer_;  ///< By prefix * 256 + next byte.
  std::bitset<256> first_bytes_;
};

}  // namespace tw::language
