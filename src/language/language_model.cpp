#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "driver/cache_key.h"
#include "language/generation.h"
#include "language/language_session.h"
#include "language/unicode.h"
#include "runtime/library_header.h"
#include "support/check.h"
#include "support/text.h"

namespace tw {
namespace {

LanguageModel open_model(const std::string& path, const CompileOptions& options) {
  const bool is_compiled = runtime::is_library_file(path);
  if (is_compiled && spell_options(options) != spell_options({})) {
    throw InvalidInput(printable(path) +
                       " is compiled already, so options for the compiler cannot apply to it");
  }
  const Model model = is_compiled ? load(path, options.threads) : compile(path, options);
  return with_context([&] { return printable(path); }, [&] { return LanguageModel(model); });
}

LanguageSpec stored_spec(const Model& model) {
  const Array library = model.bytes();
  const std::string_view bytes =
      runtime::library_section(bytes_text(library), runtime::language_section);
  if (bytes.empty()) {
    throw InvalidModel(
        "this is not a language model; give a GGUF file, a checkpoint's folder, or a library that "
        "was compiled from one");
  }
  return parse_language_spec(bytes);
}

}  // namespace

struct LanguageModel::Shared {
  explicit Shared(const Model& model)
      : model(model), text(std::make_shared<ModelText>(stored_spec(model))) {}

  const language::Tokenizer& tokenizer() const {
    if (text->tokenizer.size() > 0) return text->tokenizer;
    throw Unsupported(
        "the model has no tokenizer, so it can only be fed tokens; a checkpoint's folder needs a "
        "tokenizer.json, and a GGUF file the keys tokenizer.ggml.*");
  }

  Model model;
  std::shared_ptr<const ModelText> text;
  std::shared_ptr<LanguageSession> last;  ///< That of the latest text, which shares it until done.
  Turns turns;                            ///< For `last`.
};

LanguageModel::LanguageModel(const std::string& path, const CompileOptions& options)
    : LanguageModel(open_model(path, options)) {}

LanguageModel::LanguageModel(const Model& model) : shared_(std::make_shared<Shared>(model)) {}

std::vector<Token> LanguageModel::tokenize(std::string_view text, bool special) const {
  const TextPart part{std::string(text), special};
  return tokenize(std::span(&part, 1));
}

std::vector<Token> LanguageModel::tokenize(std::span<const TextPart> parts) const {
  return shared_->tokenizer().encode(parts);
}

std::string LanguageModel::detokenize(std::span<const Token> tokens) const {
  const language::Tokenizer& tokenizer = shared_->tokenizer();
  language::check_tokens(tokens, std::max(tokenizer.size(), vocabulary_size()));
  std::string bytes;
  for (const Token token : tokens) {
    if (token < tokenizer.size()) bytes += tokenizer.bytes_of(token);
  }
  if (tokenizer.adds_space() && bytes.starts_with(' ')) bytes.erase(0, 1);
  return language::take_characters(bytes, true);
}

Generation LanguageModel::generate(std::string_view prompt, const GenerateOptions& options) const {
  std::vector<Token> tokens = tokenize(prompt);
  const LanguageSpec& spec = shared_->text->spec;
  if (spec.start_token >= 0 && (spec.adds_start_token || tokens.empty()))
    tokens.insert(tokens.begin(), spec.start_token);
  return start(tokens, options, prompt.empty());
}

Generation LanguageModel::generate(std::span<const Token> prompt,
                                   const GenerateOptions& options) const {
  return start(prompt, options, false);
}

Generation LanguageModel::answer(std::span<const TextPart> conversation,
                                 const GenerateOptions& options) const {
  return start(tokenize(conversation), options, true);
}

Generation LanguageModel::start(std::span<const Token> prompt, const GenerateOptions& options,
                                bool is_new_text) const {
  shared_->tokenizer();
  language::check_options(options);
  language::check_tokens(prompt, vocabulary_size());
  if (prompt.empty()) throw InvalidInput("the prompt is empty");
  if (std::ssize(prompt) > context_length()) {
    throw InvalidInput(fmt::format("the prompt has {} tokens, but the model's context holds {}",
                                   prompt.size(), context_length()));
  }
  const std::scoped_lock turn(shared_->turns);
  std::shared_ptr<LanguageSession>& last = shared_->last;
  if (last.use_count() != 1) last = std::make_shared<LanguageSession>(last ? *last : session());
  // The last token is always fed, since its logits are not kept.
  const std::vector<Token> held = last->tokens();
  last->truncate(std::ranges::mismatch(held, prompt.first(prompt.size() - 1)).in1 - held.begin());
  return Generation(
      std::make_unique<Generation::Loop>(shared_->text, last, prompt, options, is_new_text));
}

LanguageSession LanguageModel::session() const {
  return {model().session(), context_length(), shared_->text->spec.short_context};
}

void LanguageModel::save(const std::string& path) const { model().save(path); }
const Model& LanguageModel::model() const { return shared_->model; }
std::int64_t LanguageModel::context_length() const { return shared_->text->spec.context_length; }

std::int64_t LanguageModel::vocabulary_size() const {
  return std::get<std::int64_t>(model().outputs().at(0).shape.at(1));
}

const std::vector<Token>& LanguageModel::end_tokens() const {
  return shared_->text->spec.end_tokens;
}

const std::string& LanguageModel::chat_template() const {
  return shared_->text->spec.chat_template;
}

const std::map<std::string, std::string>& LanguageModel::named_tokens() const {
  return shared_->text->spec.named_tokens;
}

std::vector<std::string> LanguageModel::control_tokens() const {
  std::vector<std::string> texts;
  for (const TokenEntry& entry : shared_->text->spec.vocabulary.tokens) {
    if (entry.kind == TokenKind::Control && !entry.text.empty()) texts.push_back(entry.text);
  }
  return texts;
}

}  // namespace tw
