// Language models: text in and out.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/model.h"

namespace tw {

using Token = std::int32_t;

struct TextPart {
  std::string text;
  bool special = false;  ///< Whether it may spell control tokens, as a user's text must not.
};

/// What is not set here is as the model's files recommend, and otherwise has no effect. If neither
/// says how to sample, and there is no seed, the likeliest token is taken.
struct GenerateOptions {
  std::optional<std::int64_t> max_tokens;
  std::optional<double> temperature;  ///< 0 takes the likeliest token.
  std::optional<std::int64_t> top_k;  ///< Keeps so many of the likeliest tokens; 0 keeps all.
  std::optional<double> top_p;        ///< Keeps the likeliest, until they have this probability.
  std::optional<double> min_p;        ///< Drops those under this share of the likeliest one's.
  std::optional<double> repetition_penalty;  ///< Over 1, it discourages the tokens so far.
  std::optional<std::uint64_t> seed;         ///< By default each text has another.
  std::vector<std::string> stop;             ///< The text ends before the first of these.
};

/// The tokens of one text, with their keys and values. It keeps its model alive.
class LanguageSession {
 public:
  /// A copy is a branch: it holds the same tokens, and the two then go their own ways.
  LanguageSession(const LanguageSession& other);
  LanguageSession(LanguageSession&& other) noexcept;
  LanguageSession& operator=(LanguageSession other) noexcept;
  ~LanguageSession();

  /// Appends tokens. Gives the last one's logits as float32 [vocabulary], or those of all as
  /// [tokens, vocabulary]. Throws `InvalidInput` if one is no token of the model, or if they do not
  /// fit in its context. A call that fails or is interrupted leaves the session as it was.
  Array feed(std::span<const Token> tokens, bool all_logits = false);

  std::int64_t length() const;
  std::vector<Token> tokens() const;

  /// Forgets the tokens from `length` on.
  void truncate(std::int64_t length);

 private:
  struct Stream;
  LanguageSession(Session session, std::int64_t context_length, std::int64_t short_context);
  friend class LanguageModel;

  std::unique_ptr<Stream> stream_;
};

/// A text that is being generated, for one caller at a time. It keeps its model alive.
class Generation {
 public:
  enum class Finish : std::uint8_t { Unfinished, EndToken, Stop, MaxTokens, ContextFull };

  Generation(Generation&& other) noexcept;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation();

  /// The next piece of the text, in whole UTF-8 characters and never empty, or nothing at its end.
  std::optional<std::string> next();

  /// Ends the text early, as a stop string would.
  void close();

  Finish finish() const;
  std::vector<Token> tokens() const;  ///< Those generated so far, without an end token.
  std::int64_t prompt_tokens() const;
  std::int64_t reused_tokens() const;  ///< How many of the prompt's were computed already.

 private:
  class Loop;
  explicit Generation(std::unique_ptr<Loop> loop);
  friend class LanguageModel;

  std::unique_ptr<Loop> loop_;
};

/// A compiled model with its tokenizer. Copies share it, and any number of threads may use it.
class LanguageModel {
 public:
  /// Compiles a GGUF file or a checkpoint's folder, or loads a library that was compiled from one.
  explicit LanguageModel(const std::string& path, const CompileOptions& options = {});

  /// Throws `InvalidModel` if the model is no language model.
  explicit LanguageModel(const Model& model);

  /// Adds no token. Text that spells a control token stays text unless `special` is set.
  std::vector<Token> tokenize(std::string_view text, bool special = false) const;

  /// The same for the text that the parts make when joined.
  std::vector<Token> tokenize(std::span<const TextPart> parts) const;

  /// Bytes that are not UTF-8 become U+FFFD.
  std::string detokenize(std::span<const Token> tokens) const;

  /// Continues a text, after the start token if the model uses one. The tokens that a prompt shares
  /// with the last text are not computed again. Throws `InvalidInput` if an option is out of range
  /// or the prompt does not fit in the context.
  Generation generate(std::string_view prompt, const GenerateOptions& options = {}) const;

  /// The same for exactly these tokens.
  Generation generate(std::span<const Token> prompt, const GenerateOptions& options = {}) const;

  /// The same for a conversation as its chat template renders it. The result is a text of its own.
  Generation answer(std::span<const TextPart> conversation,
                    const GenerateOptions& options = {}) const;

  LanguageSession session() const;

  /// Writes the library, with the tokenizer and the template.
  void save(const std::string& path) const;

  const Model& model() const;
  std::int64_t context_length() const;
  std::int64_t vocabulary_size() const;  ///< How many logits a token has.
  const std::vector<Token>& end_tokens() const;

  // What rendering a conversation takes.
  const std::string& chat_template() const;                        ///< Jinja, or empty.
  const std::map<std::string, std::string>& named_tokens() const;  ///< Such as "eos_token".
  std::vector<std::string> control_tokens() const;

 private:
  struct Shared;
  Generation start(std::span<const Token> prompt, const GenerateOptions& options,
                   bool is_new_text) const;

  std::shared_ptr<Shared> shared_;
};

}  // namespace tw
