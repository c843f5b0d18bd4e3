#include "language/tokenizer.h"

#include <algorithm>
#include <queue>
#include <tuple>

#include "support/interrupt.h"
#include "support/text.h"

namespace tw::language {
namespace {

constexpr Token no_token = -1;

std::uint64_t pair_key(Token left, Token right) {
  return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
}

/// A merge that was possible at one time.
struct Joining {
  std::int64_t at;  ///< Where its left token is.
  const TokenMerge* merge;

  bool operator<(const Joining& other) const {
    return std::tie(merge->rank, at) > std::tie(other.merge->rank, other.at);
  }
};

}  // namespace

Tokenizer::Tokenizer(const Vocabulary& vocabulary)
    : vocabulary_(vocabulary),
      normalizer_(vocabulary.normalizers),
      splitter_(vocabulary.splitters) {
  by_byte_.fill(no_token);
  by_text_.reserve(vocabulary.tokens.size());
  for (Token token = 0; token < size(); ++token) {
    const TokenEntry& entry = vocabulary.tokens[token];
    const bool is_added = entry.kind == TokenKind::Added;
    // Control tokens are found in the text as it was given, so no normalizer can make one.
    if (is_added && entry.is_normalized) {
      after_normalizing_.add(normalizer_.rewrite(entry.text), token, entry);
    } else if (is_added || entry.kind == TokenKind::Control) {
      before_normalizing_.add(entry.text, token, entry);
    }
    if (entry.kind == TokenKind::Normal) by_text_[entry.text] = token;
    if (is_added) by_text_.try_emplace(entry.text, token);
    if (entry.kind == TokenKind::Byte)
      by_byte_[static_cast<unsigned char>(bytes_of(token)[0])] = token;
  }
  merges_.reserve(vocabulary.merges.size());
  for (const TokenMerge& merge : vocabulary.merges)
    merges_[pair_key(merge.left, merge.right)] = &merge;

  if (vocabulary.is_byte_level) return;
  for (const std::vector<TextStep>* steps : {&vocabulary.normalizers, &vocabulary.splitters}) {
    for (const TextStep& step : *steps) {
      if (step.kind == TextStep::Kind::Replace && step.pattern == " ") space_ = step.text;
      if (step.kind >= TextStep::Kind::Prepend && step.kind <= TextStep::Kind::PrefixFirst)
        adds_space_ = true;
    }
  }
}

std::vector<Token> Tokenizer::encode(std::span<const TextPart> parts) const {
  std::string text;
  std::vector<bool> is_special;
  for (const TextPart& part : parts) {
    if (!is_utf8(part.text)) throw InvalidInput("the text is not valid UTF-8");
    text += part.text;
    is_special.resize(text.size(), part.special);
  }
  std::vector<Token> tokens;
  const WordSplitter::Visit take_word = [&](std::string_view word) { encode_word(word, tokens); };
  before_normalizing_.cut(text, is_special, tokens, [&](std::string_view stretch) {
    const std::string normal = normalizer_.rewrite(stretch);
    after_normalizing_.cut(normal, {}, tokens, [&](std::string_view plain) {
      splitter_.split(plain, stretch.data() == text.data() && plain.data() == normal.data(),
                      take_word);
    });
  });
  return tokens;
}

std::string Tokenizer::bytes_of(Token token) const {
  const TokenEntry& entry = vocabulary_.tokens[token];
  if (entry.kind == TokenKind::Byte) return {spelt_byte(entry.text).value_or('?')};
  return entry.kind == TokenKind::Control ? entry.text : replace_all(entry.text, space_, " ");
}

std::vector<Token> Tokenizer::spell(std::string_view word) const {
  const auto byte_token = [&](unsigned char byte) { return by_byte_[byte]; };
  std::vector<Token> tokens;
  while (!word.empty()) {
    const std::string_view unit =
        vocabulary_.is_byte_level ? word.substr(0, 1) : first_character(word);
    word.remove_prefix(unit.size());
    if (const auto found = by_text_.find(unit); found != by_text_.end()) {
      tokens.push_back(found->second);
    } else if (std::ranges::count(unit, no_token, byte_token) == 0) {
      std::ranges::transform(unit, std::back_inserter(tokens), byte_token);
    } else if (vocabulary_.unknown != no_token) {
      const bool follows_unknown = !tokens.empty() && tokens.back() == vocabulary_.unknown;
      if (!follows_unknown || !vocabulary_.fuses_unknown) tokens.push_back(vocabulary_.unknown);
    }
  }
  return tokens;
}

const TokenMerge* Tokenizer::merge_of(Token left, Token right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : found->second;
}

void Tokenizer::encode_word(std::string_view word, std::vector<Token>& tokens) const {
  check_interrupt();
  if (vocabulary_.takes_whole_words) {
    if (const auto found = by_text_.find(word); found != by_text_.end())
      return tokens.push_back(found->second);
  }
  // A linked list, in which a merge keeps the place of its left token.
  std::vector<Token> held = spell(word);
  const std::int64_t end = std::ssize(held);
  std::vector<std::int64_t> previous(end), next(end);
  std::priority_queue<Joining> queue;
  const auto offer = [&](std::int64_t at) {
    if (at < 0 || next[at] == end) return;
    if (const TokenMerge* merge = merge_of(held[at], held[next[at]])) queue.push({at, merge});
  };
  for (std::int64_t at = 0; at < end; ++at) {
    previous[at] = at - 1;
    next[at] = at + 1;
    offer(at);
  }
  while (!queue.empty()) {
    const auto [at, merge] = queue.top();
    queue.pop();
    const std::int64_t right = next[at];
    if (held[at] != merge->left || right == end || held[right] != merge->right) continue;
    held[at] = merge->joined;
    held[right] = no_token;
    next[at] = next[right];
    if (next[at] != end) previous[next[at]] = at;
    offer(previous[at]);
    offer(at);
  }
  std::ranges::remove_copy(held, std::back_inserter(tokens), no_token);
}

}  // namespace tw::language
