#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "import/text/vocabulary.h"
#include "language/added_tokens.h"
#include "language/word_splitter.h"
#include "tilewright/language.h"

namespace tw::language {

/// Byte-pair encoding, over bytes or over characters. Any number of threads may use it.
class Tokenizer {
 public:
  /// `vocabulary` must outlive this.
  explicit Tokenizer(const Vocabulary& vocabulary);

  std::int64_t size() const { return std::ssize(vocabulary_.tokens); }
  bool is_control(Token token) const {
    return vocabulary_.tokens[token].kind == TokenKind::Control;
  }

  /// Takes n log n time. Throws `InvalidInput` if a part is not UTF-8.
  std::vector<Token> encode(std::span<const TextPart> parts) const;

  /// What a token stands for, which need not be whole characters.
  std::string bytes_of(Token token) const;

  /// Whether encoding puts a space before a text, which decoding then takes away.
  bool adds_space() const { return adds_space_; }

 private:
  void encode_word(std::string_view word, std::vector<Token>& tokens) const;

  /// A token for each byte or character, before any merge.
  std::vector<Token> spell(std::string_view word) const;

  const TokenMerge* merge_of(Token left, Token right) const;

  const Vocabulary& vocabulary_;
  WordSplitter normalizer_, splitter_;
  AddedTokens before_normalizing_, after_normalizing_;
  std::unordered_map<std::string_view, Token> by_text_;
  std::unordered_map<std::uint64_t, const TokenMerge*> merges_;
  std::array<Token, 256> by_byte_{};
  std::string space_;  ///< What tokens hold in place of a space, if anything.
  bool adds_space_ = false;
};

}  // namespace tw::language
