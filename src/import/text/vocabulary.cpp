#include "import/text/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <functional>
#include <unordered_map>

#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

using TokenIds = std::unordered_map<std::string_view, std::int32_t>;

TokenIds ids_by_text(const Vocabulary& vocabulary) {
  TokenIds ids;
  ids.reserve(vocabulary.tokens.size());
  for (std::int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const std::string& text = vocabulary.tokens[id].text;
    if (text.size() > max_token_bytes)
      throw Unsupported(fmt::format("token {} is longer than {} bytes", id, max_token_bytes));
    if (!text.empty()) ids[text] = id;
  }
  return ids;
}

/// No merge makes a control token, or plain text could become one.
bool is_mergeable(const TokenEntry& token) {
  return token.kind == TokenKind::Normal || token.kind == TokenKind::Added;
}

/// The byte that each code point spells, or -1. A printable byte spells itself, and the others
/// follow from 256 on.
constexpr auto spelt_bytes = [] {
  std::array<int, 256 + 68> bytes{};
  int next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    bytes[byte] = is_printable ? byte : -1;
    if (!is_printable) bytes[next++] = byte;
  }
  return bytes;
}();

std::optional<std::string> bytes_spelt_by(std::string_view text) {
  std::string bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    std::size_t code = static_cast<unsigned char>(text[i]);
    if (code >= 0x80) {
      if (code >> 5 != 0b110 || ++i == text.size()) return std::nullopt;
      code = (code & 0x1F) << 6 | (text[i] & 0x3F);
    }
    if (code >= spelt_bytes.size() || spelt_bytes[code] < 0) return std::nullopt;
    bytes += static_cast<char>(spelt_bytes[code]);
  }
  return bytes;
}

void spell_as_bytes(Vocabulary& vocabulary) {
  for (TokenEntry& token : vocabulary.tokens) {
    if (token.kind != TokenKind::Normal) continue;
    const std::optional<std::string> bytes = bytes_spelt_by(token.text);
    if (!bytes) token.kind = TokenKind::Unused;
    token.text = bytes.value_or(token.text);
  }
}

/// What follows a backslash, in PCRE2's syntax. Its own \s would include U+180E.
std::string translate_escape(char letter, std::string_view pattern) {
  if (letter == 's') return R"(\p{White_Space})";
  if (letter == 'S') return R"(\P{White_Space})";
  const bool is_alphanumeric = std::isalnum(static_cast<unsigned char>(letter)) != 0;
  if (is_alphanumeric && std::string_view("dDfnpPrtx").find(letter) == std::string_view::npos) {
    throw Unsupported(
        fmt::format("the pre-tokenizer's pattern {} uses \\{}", quote(pattern), letter));
  }
  return {'\\', letter};
}

}  // namespace

TextStep split_at(TextStep::Kind kind, std::string_view pattern) {
  TextStep step{kind};
  bool is_in_class = false;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '\\' && i + 1 < pattern.size()) {
      step.pattern += translate_escape(pattern[++i], pattern);
      continue;
    }
    if (is_in_class && (pattern[i] == '[' || pattern.substr(i).starts_with("&&")))
      throw Unsupported("the pre-tokenizer's pattern " + quote(pattern) + " nests its classes");
    is_in_class = pattern[i] == '[' || (is_in_class && pattern[i] != ']');
    step.pattern += pattern[i];
  }
  return step;
}

std::string literal_pattern(std::string_view text) {
  std::string pattern;
  for (const char letter : text) {
    if (std::ispunct(static_cast<unsigned char>(letter)) != 0 && letter > 0) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

std::optional<char> spelt_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

std::int32_t find_token(const Vocabulary& vocabulary, std::string_view text) {
  const auto found = std::ranges::find(vocabulary.tokens, text, &TokenEntry::text);
  if (text.empty() || found == vocabulary.tokens.end()) return -1;
  return static_cast<std::int32_t>(found - vocabulary.tokens.begin());
}

void make_control(TokenEntry& token) {
  const std::string& text = token.text;
  const bool is_tag = (text.starts_with('<') && text.ends_with('>')) ||
                      (text.starts_with('[') && text.ends_with(']'));
  if (is_tag && text.size() > 2 && token.kind != TokenKind::Byte && is_utf8(text))
    token.kind = TokenKind::Control;
}

MergeText split_merge(std::string_view text) {
  const std::size_t space = text.find(' ', 1);
  if (space == std::string_view::npos)
    throw InvalidModel("the merge " + quote(text) + " does not name two tokens");
  return {text.substr(0, space), text.substr(space + 1)};
}

void merge_by_list(Vocabulary& vocabulary, const std::vector<MergeText>& merges) {
  const TokenIds ids = ids_by_text(vocabulary);
  for (std::int32_t rank = 0; rank < std::ssize(merges); ++rank) {
    const MergeText& merge = merges[rank];
    const auto id_of = [&](std::string_view text) {
      if (const auto found = ids.find(text); found != ids.end()) return found->second;
      throw InvalidModel(fmt::format("the merge of {} and {} needs the token {}, which is missing",
                                     quote(merge.first), quote(merge.second), quote(text)));
    };
    const TokenMerge found{id_of(merge.first), id_of(merge.second),
                           id_of(std::string(merge.first).append(merge.second)), rank};
    if (is_mergeable(vocabulary.tokens[found.joined])) vocabulary.merges.push_back(found);
  }
  if (vocabulary.is_byte_level) spell_as_bytes(vocabulary);
}

void merge_by_scores(Vocabulary& vocabulary, const std::vector<double>& scores) {
  if (scores.size() != vocabulary.tokens.size()) {
    throw InvalidModel(fmt::format("the tokenizer has {} tokens, but {} scores",
                                   vocabulary.tokens.size(), scores.size()));
  }
  if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); }))
    throw InvalidModel("a token's score is not a number");
  const TokenIds ids = ids_by_text(vocabulary);
  std::vector<double> best_first = scores;
  std::ranges::sort(best_first, std::greater());
  for (std::int32_t id = 0; id < std::ssize(scores); ++id) {
    if (!is_mergeable(vocabulary.tokens[id])) continue;
    const std::string_view text = vocabulary.tokens[id].text;
    const auto rank = static_cast<std::int32_t>(
        std::ranges::lower_bound(best_first, scores[id], std::greater()) - best_first.begin());
    for (std::size_t cut = 1; cut < text.size(); ++cut) {
      const auto left = ids.find(text.substr(0, cut));
      const auto right = left == ids.end() ? left : ids.find(text.substr(cut));
      if (right != ids.end()) vocabulary.merges.push_back({left->second, right->second, id, rank});
    }
  }
}

}  // namespace tw
