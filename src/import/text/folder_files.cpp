// The files beside a checkpoint's weights. A later one here overrides an earlier.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "import/language/folder.h"
#include "import/text/readers.h"
#include "support/check.h"
#include "support/files.h"
#include "support/text.h"

namespace tw::language {
namespace {

using Json = nlohmann::json;

/// Gives `take` the text of a file, if the folder has it.
template <class Take>
void with_file(const std::string& folder, const std::string& name, const Take& take) {
  if (!has_file(folder, name)) return;
  const Array file = map_file(folder + '/' + name);
  with_context([&] { return name; }, [&] { take(bytes_text(file)); });
}

template <class Take>
void with_json(const std::string& folder, const std::string& name, const Take& take) {
  with_file(folder, name, [&](std::string_view text) {
    try {
      take(parse_object(text));
    } catch (const Json::exception& error) {
      const std::string_view why = error.what();  // It begins with a name in brackets.
      throw InvalidModel("it is malformed:" + printable(why.substr(why.find(']') + 1)));
    }
  });
}

const Json* member(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

std::string token_text(const Json& token) {
  return (token.is_object() ? token.at("content") : token).get<std::string>();
}

void read_named_tokens(const Json& file, LanguageSpec& spec, std::vector<std::string>& controls) {
  for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
    if (const Json* token = member(file, name))
      controls.push_back(spec.named_tokens[name] = token_text(*token));
  }
  for (const char* name : {"additional_special_tokens", "extra_special_tokens"}) {
    const Json* tokens = member(file, name);
    if (tokens == nullptr) continue;
    for (const Json& token : *tokens) controls.push_back(token_text(token));
  }
}

std::string default_template(const Json& templates) {
  if (!templates.is_array()) return templates.get<std::string>();
  for (const Json& named : templates) {
    if (named.at("name").get<std::string>() == "default") return named.at("template");
  }
  return {};
}

/// Each is a number or a list.
void read_token_ids(const Json& settings, LanguageSpec& spec) {
  const auto ids_of = [&](const char* key) {
    std::vector<std::int32_t> ids;
    const Json* given = member(settings, key);
    if (given == nullptr) return ids;
    for (const Json& item : *given) {
      const auto id = item.get<double>();
      if (id >= 0 && id < static_cast<double>(spec.vocabulary.tokens.size()))
        ids.push_back(static_cast<std::int32_t>(id));
    }
    return ids;
  };
  if (const auto ends = ids_of("eos_token_id"); !ends.empty()) spec.end_tokens = ends;
  if (const auto starts = ids_of("bos_token_id"); !starts.empty()) spec.start_token = starts[0];
}

/// As transformers reads them.
void read_sampling(const Json& settings, LanguageSpec& spec) {
  const auto take = [&](const char* name) {
    if (const Json* value = member(settings, name)) spec.sampling[name] = value->get<double>();
  };
  take("repetition_penalty");
  const Json* samples = member(settings, "do_sample");
  if (samples == nullptr || !samples->get<bool>()) return;
  spec.sampling["top_k"] = 50;
  for (const char* name : {"temperature", "top_k", "top_p", "min_p"}) take(name);
}

void read_template_file(std::string_view text, LanguageSpec& spec) {
  if (!is_utf8(text)) throw InvalidModel("it is not in UTF-8");
  spec.chat_template = text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

/// Adds the tokenizer's own end token, and any with which the template ends a turn.
void add_named_ends(LanguageSpec& spec) {
  std::vector<std::string_view> names;
  if (spec.named_tokens.contains("eos_token")) names.push_back(spec.named_tokens["eos_token"]);
  for (const std::string_view name : usual_end_tokens) {
    if (spec.chat_template.find(name) != std::string::npos) names.push_back(name);
  }
  for (const std::string_view name : names) {
    const std::int32_t id = find_token(spec.vocabulary, name);
    if (id >= 0 && std::ranges::count(spec.end_tokens, id) == 0) spec.end_tokens.push_back(id);
  }
}

}  // namespace

LanguageSpec read_text_files(const std::string& folder, std::int64_t context_length) {
  LanguageSpec spec{context_length};
  if (!has_file(folder, "tokenizer.json")) return spec;
  std::vector<std::string> controls;
  std::optional<bool> adds_start_token;
  std::string start;
  with_json(folder, "special_tokens_map.json",
            [&](const Json& file) { read_named_tokens(file, spec, controls); });
  with_json(folder, "tokenizer_config.json", [&](const Json& file) {
    read_named_tokens(file, spec, controls);
    if (const Json* adds = member(file, "add_bos_token")) adds_start_token = adds->get<bool>();
    if (const Json* given = member(file, "chat_template"))
      spec.chat_template = default_template(*given);
  });
  with_file(folder, "chat_template.jinja",
            [&](std::string_view text) { read_template_file(text, spec); });
  with_json(folder, "tokenizer.json", [&](const Json& file) {
    spec.vocabulary = read_tokenizer(file, controls);
    start = read_start_token(file);
  });
  with_json(folder, "config.json", [&](const Json& file) { read_token_ids(file, spec); });
  with_json(folder, "genai_config.json", [&](const Json& file) {
    read_token_ids(file.at("model"), spec);
    if (const Json* search = member(file, "search")) read_sampling(*search, spec);
  });
  with_json(folder, "generation_config.json", [&](const Json& file) {
    read_token_ids(file, spec);
    read_sampling(file, spec);
  });
  spec.adds_start_token = adds_start_token.value_or(!start.empty());
  if (start.empty() && spec.named_tokens.contains("bos_token"))
    start = spec.named_tokens["bos_token"];
  if (const std::int32_t id = find_token(spec.vocabulary, start); id >= 0) spec.start_token = id;
  add_named_ends(spec);
  return spec;
}

}  // namespace tw::language
