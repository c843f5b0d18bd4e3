#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "import/text/readers.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::language {
namespace {

using Kind = TextStep::Kind;

/// What the values of tokenizer.ggml.pre mean.
struct PreTokenizer {
  std::vector<std::string> names;
  std::vector<std::string> patterns;
  bool is_like_llama3 = false;  ///< It takes whole words, and begins with a start token.
  bool composes = false;        ///< To NFC.
};

std::vector<PreTokenizer> pre_tokenizers() {
  const std::string endings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const auto rest = [](const char* digits, const char* after_marks) {
    return fmt::format(R"(|\p{{N}}{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n{}]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                       digits, after_marks);
  };
  const auto cased_words = [&](const std::string& ending) {
    return fmt::format("{0}{1}*{2}+{3}|{0}{1}+{2}*{3}", lead, upper, lower, ending);
  };
  const std::string words = endings + '|' + lead + R"(\p{L}+)";
  return {
      {{"gpt-2"}, {gpt2_pattern}},
      {{"smollm", "starcoder"}, {R"(\p{N})", gpt2_pattern}},
      {.names = {"qwen2", "deepseek-r1-qwen"},
       .patterns = {words + rest("", "")},
       .composes = true},
      {{"llama-bpe", "llama3"}, {words + rest("{1,3}", "")}, true},
      {{"smaug-bpe"}, {words + rest("{1,3}", "")}},
      {{"tekken"}, {cased_words("") + rest("", "/")}, true},
      {{"gpt-4o"}, {cased_words(endings + '?') + rest("{1,3}", "/")}},
  };
}

PreTokenizer find_pre_tokenizer(const Gguf& file) {
  const std::optional<std::string_view> name = file.text("tokenizer.ggml.pre");
  if (!name) {
    throw Unsupported(
        R"(the key "tokenizer.ggml.pre" is missing, so the pre-tokenizer is unknown; convert the )"
        "model again");
  }
  std::vector<std::string> known;
  for (const PreTokenizer& row : pre_tokenizers()) {
    if (std::ranges::count(row.names, *name) > 0) return row;
    known.insert(known.end(), row.names.begin(), row.names.end());
  }
  throw Unsupported(
      fmt::format("the pre-tokenizer {} is not supported; {} are", quote(*name), join(known)));
}

std::vector<TokenEntry> read_tokens(const Gguf& file, bool is_byte_level) {
  using enum TokenKind;
  constexpr std::array kinds{Unused, Normal, Control, Control, Added, Unused, Byte};
  const std::vector<std::string_view> texts = file.texts("tokenizer.ggml.tokens");
  std::vector<std::int64_t> types = file.integers("tokenizer.ggml.token_type");
  if (texts.empty()) throw InvalidModel(R"(the key "tokenizer.ggml.tokens" is missing or empty)");
  if (types.empty()) types.resize(texts.size(), 1);
  if (types.size() != texts.size()) {
    throw InvalidModel(
        fmt::format("the tokenizer has {} tokens, but {} types", texts.size(), types.size()));
  }
  std::vector<TokenEntry> tokens;
  for (std::size_t id = 0; id < texts.size(); ++id) {
    if (types[id] < 0 || types[id] >= std::ssize(kinds))
      throw InvalidModel(fmt::format("token {} has the unknown type {}", id, types[id]));
    TokenEntry& token = tokens.emplace_back(std::string(texts[id]), kinds[types[id]]);
    if (token.kind == Normal || token.kind == Byte)
      token.kind = !is_byte_level && spelt_byte(token.text) ? Byte : Normal;
    if (token.kind != Normal && !is_utf8(token.text)) token.kind = Unused;
  }
  return tokens;
}

void read_special_tokens(const Gguf& file, LanguageSpec& spec) {
  std::vector<TokenEntry>& tokens = spec.vocabulary.tokens;
  const auto id_of = [&](const std::string& role) -> std::int32_t {
    const std::string key = "tokenizer.ggml." + role + "_token_id";
    const std::int64_t id = file.integer(key).value_or(-1);
    if (id == -1 || id == UINT32_MAX) return -1;
    if (id >= 0 && id < std::ssize(tokens)) return static_cast<std::int32_t>(id);
    throw InvalidModel(
        fmt::format("the key {} is {}, but there are {} tokens", quote(key), id, tokens.size()));
  };
  for (const auto& [role, name] :
       {std::pair{"bos", "bos"}, {"eos", "eos"}, {"unknown", "unk"}, {"padding", "pad"}}) {
    if (const std::int32_t id = id_of(role); id >= 0) {
      spec.named_tokens[std::string(name) + "_token"] = tokens[id].text;
      make_control(tokens[id]);
    }
  }
  spec.start_token = id_of("bos");
  if (!spec.vocabulary.is_byte_level) spec.vocabulary.unknown = id_of("unknown");
  const std::array ends{id_of("eos"), id_of("eot"), id_of("eom")};
  for (std::int32_t id = 0; id < std::ssize(tokens); ++id) {
    if (std::ranges::count(ends, id) + std::ranges::count(usual_end_tokens, tokens[id].text) == 0)
      continue;
    spec.end_tokens.push_back(id);
    make_control(tokens[id]);
  }
}

/// Gives whether a prompt begins with the start token, unless the file says.
bool read_byte_level(const Gguf& file, Vocabulary& vocabulary) {
  const PreTokenizer pre = find_pre_tokenizer(file);
  if (pre.composes) vocabulary.normalizers.push_back({Kind::Normalize, {}, "NFC"});
  for (const std::string& pattern : pre.patterns)
    vocabulary.splitters.push_back(split_at(Kind::Isolate, pattern));
  vocabulary.takes_whole_words = pre.is_like_llama3;
  if (!file.has("tokenizer.ggml.merges"))
    throw InvalidModel(R"(the key "tokenizer.ggml.merges" is missing)");
  std::vector<MergeText> merges;
  for (const std::string_view merge : file.texts("tokenizer.ggml.merges"))
    merges.push_back(split_merge(merge));
  merge_by_list(vocabulary, merges);
  return pre.is_like_llama3;
}

bool read_sentence_piece(const Gguf& file, Vocabulary& vocabulary) {
  if (file.integer("tokenizer.ggml.add_space_prefix").value_or(1) != 0)
    vocabulary.normalizers.push_back({Kind::Prepend, {}, space_mark});
  vocabulary.normalizers.push_back({Kind::Replace, " ", space_mark});
  vocabulary.fuses_unknown = true;
  // No key says that Phi-3's role tokens swallow the space after them.
  const bool is_phi3 = file.text("general.architecture") == "phi3";
  for (TokenEntry& token : vocabulary.tokens) {
    token.strips_right = is_phi3 && token.text != "<|endoftext|>" &&
                         (token.text.starts_with("<|") || token.text == "</s>");
  }
  std::vector<double> scores = file.numbers("tokenizer.ggml.scores");
  if (scores.empty()) scores.resize(vocabulary.tokens.size());
  merge_by_scores(vocabulary, scores);
  return true;
}

}  // namespace

LanguageSpec read_text_keys(const Gguf& file, std::int64_t context_length) {
  LanguageSpec spec{context_length};
  const std::string_view model = file.text("tokenizer.ggml.model").value_or("none");
  if (model == "none" || model == "no_vocab") return spec;
  if (model != "gpt2" && model != "llama") {
    throw Unsupported(
        fmt::format("the tokenizer {} is not supported; gpt2 and llama are", quote(model)));
  }
  Vocabulary& vocabulary = spec.vocabulary;
  vocabulary.is_byte_level = model == "gpt2";
  vocabulary.tokens = read_tokens(file, vocabulary.is_byte_level);
  read_special_tokens(file, spec);
  const bool usually_starts =
      (vocabulary.is_byte_level ? read_byte_level : read_sentence_piece)(file, vocabulary);
  spec.adds_start_token =
      file.integer("tokenizer.ggml.add_bos_token").value_or(usually_starts) != 0;
  spec.chat_template = file.text("tokenizer.chat_template").value_or("");
  for (const auto& [key, name] : {std::pair{"temp", "temperature"},
                                  {"top_k", "top_k"},
                                  {"top_p", "top_p"},
                                  {"min_p", "min_p"},
                                  {"penalty_repeat", "repetition_penalty"}}) {
    if (const auto value = file.number(std::string("general.sampling.") + key))
      spec.sampling[name] = *value;
  }
  return spec;
}

}  // namespace tw::language
