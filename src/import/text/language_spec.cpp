// Stored libraries hold this form, so fields are only ever added.
#include "import/text/language_spec.h"

#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "tilewright/error.h"

namespace tw {
namespace {

using nlohmann::json;

constexpr int spec_version = 1;

[[noreturn]] void damaged() {
  throw InvalidModel("the library's tokenizer is damaged; compile or copy it again");
}

void check_ranges(const LanguageSpec& spec) {
  const Vocabulary& vocabulary = spec.vocabulary;
  const auto is_token = [&](std::int32_t id) {
    return id >= 0 && id < std::ssize(vocabulary.tokens);
  };
  for (const std::int32_t id : {vocabulary.unknown, spec.start_token}) {
    if (id != -1 && !is_token(id)) damaged();
  }
  for (const TokenMerge& merge : vocabulary.merges) {
    if (!is_token(merge.left) || !is_token(merge.right) || !is_token(merge.joined)) damaged();
  }
  if (spec.context_length < 1 || spec.short_context < 0) damaged();
}

/// What precedes a token's text.
struct TokenHead {
  std::uint16_t size;
  TokenKind kind;
  std::uint8_t flags;
};

static_assert(sizeof(TokenHead) == 4 && sizeof(TokenMerge) == 16 && max_token_bytes <= UINT16_MAX);

template <class Record>
void append(std::string& bytes, const Record& record) {
  bytes.append(reinterpret_cast<const char*>(&record), sizeof record);
}

std::string_view take(std::string_view& bytes, std::size_t count) {
  if (count > bytes.size()) damaged();
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

template <class Record>
Record take(std::string_view& bytes) {
  Record record;
  std::memcpy(&record, take(bytes, sizeof record).data(), sizeof record);
  return record;
}

}  // namespace

// There are hundreds of thousands of tokens and merges, so each list is one string of little-endian
// records.

static void to_json(json& packed, const std::vector<TokenEntry>& tokens) {
  std::string bytes;
  for (const TokenEntry& token : tokens) {
    const int flags = token.strips_left * 1 + token.strips_right * 2 + token.is_whole_word * 4 +
                      token.is_normalized * 8;
    append(bytes, TokenHead{static_cast<std::uint16_t>(token.text.size()), token.kind,
                            static_cast<std::uint8_t>(flags)});
    bytes += token.text;
  }
  packed = std::move(bytes);
}

static void from_json(const json& packed, std::vector<TokenEntry>& tokens) {
  for (std::string_view bytes = packed.get_ref<const std::string&>(); !bytes.empty();) {
    const auto head = take<TokenHead>(bytes);
    const auto has = [&](int flag) { return (head.flags & flag) != 0; };
    tokens.push_back(
        {std::string(take(bytes, head.size)), head.kind, has(1), has(2), has(4), has(8)});
  }
}

static void to_json(json& packed, const std::vector<TokenMerge>& merges) {
  std::string bytes;
  for (const TokenMerge& merge : merges) append(bytes, merge);
  packed = std::move(bytes);
}

static void from_json(const json& packed, std::vector<TokenMerge>& merges) {
  for (std::string_view bytes = packed.get_ref<const std::string&>(); !bytes.empty();)
    merges.push_back(take<TokenMerge>(bytes));
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TextStep, kind, pattern, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Vocabulary, tokens, merges, normalizers, splitters,
                                   is_byte_level, takes_whole_words, unknown, fuses_unknown)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LanguageSpec, context_length, vocabulary, start_token,
                                   adds_start_token, end_tokens, chat_template, named_tokens,
                                   sampling, short_context)

std::string serialize(const LanguageSpec& spec) {
  json root = spec;
  root["version"] = spec_version;
  std::string bytes;
  json::to_msgpack(root, bytes);
  return bytes;
}

LanguageSpec parse_language_spec(std::string_view bytes) try {
  const json root = json::from_msgpack(bytes.begin(), bytes.end());
  if (root.at("version").get<int>() > spec_version)
    throw Unsupported("the library's tokenizer has a newer format; upgrade Tilewright");
  auto spec = root.get<LanguageSpec>();
  check_ranges(spec);
  return spec;
} catch (const json::exception&) {
  damaged();
}

}  // namespace tw
