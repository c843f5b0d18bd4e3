// A tokenizer as plain data, which is the same whichever file it came from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

enum class TokenKind : std::uint8_t {
  Normal,   ///< Merges make it.
  Added,    ///< Is cut out of the text before the rest is split.
  Control,  ///< The same, but only where the caller allows it.
  Byte,     ///< Stands for one byte of a character that has no token.
  Unused,   ///< No text becomes it.
};

struct TokenEntry {
  std::string text;  ///< In a byte-level vocabulary, the bytes themselves and not their spelling.
  TokenKind kind = TokenKind::Unused;

  // How an added or a control token is found.
  bool strips_left = false, strips_right = false;  ///< It swallows the white space on that side.
  bool is_whole_word = false;
  bool is_normalized = false;  ///< It is looked for after the normalizers, not before them.
};

/// Neighbours join in order of rank, and from the left where ranks are equal.
struct TokenMerge {
  std::int32_t left = 0, right = 0, joined = 0, rank = 0;
};

/// One step on the way from a text to the words within which tokens merge.
struct TextStep {
  enum class Kind : std::uint8_t {
    Normalize,    ///< To the form that `text` names: NFC, NFD, NFKC or NFKD.
    Replace,      ///< Each `pattern`, which is plain text here, by `text`.
    Prepend,      ///< Puts `text` in front.
    Prefix,       ///< The same, unless it is there already.
    PrefixFirst,  ///< As `Prefix`, but only at the start of the whole text.

    // These split at the matches of `pattern`, which is in PCRE2's syntax.
    Isolate,
    KeepMatches,
    DropMatches,
    JoinPrevious,
    JoinNext,
  };

  Kind kind = Kind::Normalize;
  std::string pattern, text;
};

struct Vocabulary {
  std::vector<TokenEntry> tokens;  ///< By id. Empty if the model came without a tokenizer.
  std::vector<TokenMerge> merges;
  std::vector<TextStep> normalizers, splitters;
  bool is_byte_level = false;      ///< Words start as single bytes, and not as characters.
  bool takes_whole_words = false;  ///< A word that is a token skips the merges.
  std::int32_t unknown = -1;       ///< For a character that has no other. With -1 it is dropped.
  bool fuses_unknown = false;      ///< A run of such characters is one token.
};

/// No token is longer, which bounds the work at each place in a text.
constexpr std::size_t max_token_bytes = 4096;

/// What SentencePiece writes for a space: U+2581.
constexpr const char* space_mark = "\xe2\x96\x81";

constexpr const char* gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// A step that splits at a pattern as tokenizers write them. Throws `Unsupported` at syntax that
/// would mean something else to PCRE2.
TextStep split_at(TextStep::Kind kind, std::string_view pattern);

/// The pattern that matches just this text.
std::string literal_pattern(std::string_view text);

/// The byte that a token such as "<0x0A>" stands for.
std::optional<char> spelt_byte(std::string_view token);

/// The id of the token with this text, or -1.
std::int32_t find_token(const Vocabulary& vocabulary, std::string_view text);

/// For a token that a file gives a role. One that does not look like a tag stays as it is.
void make_control(TokenEntry& token);

/// Two tokens as the file spells them.
using MergeText = std::pair<std::string_view, std::string_view>;

/// Splits "a b" at its space. Throws `InvalidModel` if it has none.
MergeText split_merge(std::string_view text);

/// Each of these finishes a vocabulary whose tokens are still spelt as in the file: it finds the
/// merges, and turns a byte-level spelling into bytes. They throw `InvalidModel`.
void merge_by_list(Vocabulary& vocabulary, const std::vector<MergeText>& merges);
void merge_by_scores(Vocabulary& vocabulary, const std::vector<double>& scores);

}  // namespace tw
