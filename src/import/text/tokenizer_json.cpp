// The file that the tokenizers package writes.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "import/text/readers.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::language {
namespace {

using Json = nlohmann::json;
using Kind = TextStep::Kind;

/// Real files have under ten, and each is a level of recursion.
constexpr std::size_t max_steps = 64;

/// How many ids may be left without a token.
constexpr std::size_t max_gaps = std::size_t{1} << 18;

template <class T>
T field(const Json& object, const char* key, T fallback) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? fallback : found->get<T>();
}

const std::string& text_of(const Json& value) { return value.get_ref<const std::string&>(); }
const Json::array_t& items_of(const Json& value) { return value.get_ref<const Json::array_t&>(); }

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  throw Unsupported(fmt::format("the {} {} is not supported", what, quote(name)));
}

/// The steps under `key`, with those of each Sequence, which it lists under `list`, in its place.
std::vector<const Json*> steps_of(const Json& file, const char* key, const char* list) {
  std::vector<const Json*> steps;
  if (const auto found = file.find(key); found != file.end() && !found->is_null())
    steps.push_back(&*found);
  for (std::size_t i = 0, seen = 0; i < steps.size(); ++seen) {
    if (seen > max_steps) throw Unsupported(fmt::format("its {} has too many steps", quote(key)));
    if (text_of(steps[i]->at("type")) != "Sequence") {
      ++i;
      continue;
    }
    std::vector<const Json*> inner;
    for (const Json& step : items_of(steps[i]->at(list))) inner.push_back(&step);
    steps.insert(steps.erase(steps.begin() + i), inner.begin(), inner.end());
  }
  return steps;
}

TextStep read_normalizer(const Json& step) {
  const std::string& type = text_of(step.at("type"));
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")
    return {Kind::Normalize, {}, type};
  if (type == "Prepend") return {Kind::Prepend, {}, text_of(step.at("prepend"))};
  if (type != "Replace") refuse("normalizer", type);
  if (step.at("pattern").contains("Regex")) refuse("normalizer", "Replace with a Regex");
  return {Kind::Replace, text_of(step.at("pattern").at("String")), text_of(step.at("content"))};
}

TextStep read_split(const Json& step) {
  const Json& pattern = step.at("pattern");
  const std::string& behavior = text_of(step.at("behavior"));
  const bool inverts = field(step, "invert", false);
  const auto kind = [&] {
    if (behavior == "Isolated") return Kind::Isolate;
    if (behavior == "Removed") return inverts ? Kind::KeepMatches : Kind::DropMatches;
    if (behavior == "MergedWithPrevious" && !inverts) return Kind::JoinPrevious;
    if (behavior == "MergedWithNext" && !inverts) return Kind::JoinNext;
    refuse(inverts ? "inverted Split's behavior" : "Split's behavior", behavior);
  };
  return split_at(kind(), pattern.contains("Regex")
                              ? text_of(pattern.at("Regex"))
                              : literal_pattern(text_of(pattern.at("String"))));
}

void read_metaspace(const Json& step, std::vector<TextStep>& steps) {
  const std::string& mark = text_of(step.at("replacement"));
  const auto scheme = field<std::string>(
      step, "prepend_scheme", field(step, "add_prefix_space", true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never")
    refuse("prepend_scheme", scheme);
  steps.push_back({Kind::Replace, " ", mark});
  if (scheme != "never")
    steps.push_back({scheme == "first" ? Kind::PrefixFirst : Kind::Prefix, {}, mark});
  if (field(step, "split", true)) steps.push_back(split_at(Kind::JoinNext, literal_pattern(mark)));
}

void read_pre_tokenizer(const Json& step, Vocabulary& vocabulary) {
  const std::string& type = text_of(step.at("type"));
  std::vector<TextStep>& steps = vocabulary.splitters;
  if (vocabulary.is_byte_level) refuse("pre-tokenizer", type + " after ByteLevel");
  if (type == "ByteLevel") {
    vocabulary.is_byte_level = true;
    if (field(step, "add_prefix_space", true)) steps.push_back({Kind::Prefix, {}, " "});
    if (field(step, "use_regex", true)) steps.push_back(split_at(Kind::Isolate, gpt2_pattern));
  } else if (type == "Digits") {
    const bool singly = field(step, "individual_digits", false);
    steps.push_back(split_at(Kind::Isolate, singly ? R"(\p{N})" : R"(\p{N}+)"));
  } else if (type == "Split") {
    steps.push_back(read_split(step));
  } else if (type == "Metaspace") {
    read_metaspace(step, steps);
  } else {
    refuse("pre-tokenizer", type);
  }
}

/// Decoding undoes the encoding, which is all that these do.
void check_decoders(const Json& file) {
  constexpr std::string_view known[]{"ByteLevel",    "Metaspace", "Replace",
                                     "ByteFallback", "Fuse",      "Strip"};
  for (const Json* step : steps_of(file, "decoder", "decoders")) {
    const std::string& type = text_of(step->at("type"));
    if (std::ranges::count(known, type) == 0) refuse("decoder", type);
  }
}

void check_model(const Json& model) {
  const auto type = field<std::string>(model, "type", "BPE");
  if (type != "BPE") refuse("tokenizer", type);
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!field<std::string>(model, key, "").empty()) refuse("tokenizer's setting", key);
  }
  if (field(model, "dropout", 0.0) != 0) refuse("tokenizer's setting", "dropout");
}

std::vector<TokenEntry> read_tokens(const Json& file) {
  const Json& model = file.at("model");
  const auto& ids = model.at("vocab").get_ref<const Json::object_t&>();
  const Json::array_t none;
  const Json::array_t& added =
      file.contains("added_tokens") ? items_of(file["added_tokens"]) : none;
  std::vector<TokenEntry> tokens;
  const auto place = [&](const Json& id, TokenEntry token) {
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= ids.size() + added.size() + max_gaps)
      throw InvalidModel(fmt::format("the id of the token {} is out of range", quote(token.text)));
    const auto at = id.get<std::size_t>();
    tokens.resize(std::max(tokens.size(), at + 1));
    tokens[at] = std::move(token);
  };
  const bool has_bytes = field(model, "byte_fallback", false);
  for (const auto& [text, id] : ids)
    place(id, {text, has_bytes && spelt_byte(text) ? TokenKind::Byte : TokenKind::Normal});
  for (const Json& token : added) {
    const bool is_control = field(token, "special", false);
    place(token.at("id"),
          {text_of(token.at("content")), is_control ? TokenKind::Control : TokenKind::Added,
           field(token, "lstrip", false), field(token, "rstrip", false),
           field(token, "single_word", false), field(token, "normalized", !is_control)});
  }
  if (tokens.empty()) throw InvalidModel("it has no tokens");
  return tokens;
}

}  // namespace

Vocabulary read_tokenizer(const Json& file, const std::vector<std::string>& controls) {
  const Json& model = file.at("model");
  check_model(model);
  Vocabulary vocabulary;
  for (const Json* step : steps_of(file, "normalizer", "normalizers"))
    vocabulary.normalizers.push_back(read_normalizer(*step));
  for (const Json* step : steps_of(file, "pre_tokenizer", "pretokenizers"))
    read_pre_tokenizer(*step, vocabulary);
  check_decoders(file);
  vocabulary.takes_whole_words = field(model, "ignore_merges", false);
  vocabulary.fuses_unknown = field(model, "fuse_unk", false);
  vocabulary.tokens = read_tokens(file);
  vocabulary.unknown = find_token(vocabulary, field<std::string>(model, "unk_token", ""));
  const std::set<std::string> special(controls.begin(), controls.end());
  for (TokenEntry& token : vocabulary.tokens) {
    if (special.contains(token.text)) make_control(token);
  }
  std::vector<MergeText> merges;
  for (const Json& merge : items_of(model.at("merges"))) {
    merges.push_back(merge.is_string() ? split_merge(text_of(merge))
                                       : MergeText(text_of(merge.at(0)), text_of(merge.at(1))));
  }
  merge_by_list(vocabulary, merges);
  return vocabulary;
}

std::string read_start_token(const Json& file) {
  for (const Json* step : steps_of(file, "post_processor", "processors")) {
    if (text_of(step->at("type")) != "TemplateProcessing") continue;
    const Json& first = step->at("single").at(0);
    if (first.contains("SpecialToken")) return text_of(first["SpecialToken"].at("id"));
  }
  return {};
}

}  // namespace tw::language
