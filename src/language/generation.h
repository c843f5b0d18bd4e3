#pragma once

#include <memory>
#include <vector>

#include "driver/turns.h"
#include "import/text/language_spec.h"
#include "language/sampler.h"
#include "language/text_stream.h"
#include "language/tokenizer.h"
#include "tilewright/language.h"

namespace tw {

/// What a library holds besides its code and weights, ready for use.
struct ModelText {
  explicit ModelText(LanguageSpec stored) : spec(std::move(stored)), tokenizer(spec.vocabulary) {}

  LanguageSpec spec;
  language::Tokenizer tokenizer;
};

/// Feeds, samples and decodes, a token at a time.
class Generation::Loop {
 public:
  /// `session` holds a part of `prompt`, and not its last token.
  Loop(std::shared_ptr<const ModelText> text, std::shared_ptr<LanguageSession> session,
       std::span<const Token> prompt, const GenerateOptions& options, bool is_new_text);

 private:
  friend class Generation;

  /// Generates one token, and gives the text that is certain now. If it throws, it can be retried.
  std::string step();

  std::shared_ptr<const ModelText> text_;
  std::shared_ptr<LanguageSession> session_;  ///< Dropped at the end, for the next text to use.
  std::vector<Token> tokens_;                 ///< The prompt, and then what follows it.
  std::int64_t prompt_tokens_, reused_tokens_;
  std::optional<std::int64_t> max_tokens_;
  language::Sampler sampler_;
  language::TextStream stream_;
  bool drops_space_;
  Finish finish_ = Finish::Unfinished;
  Turns turns_;  ///< So that callers who do share a generation cannot corrupt it.
};

}  // namespace tw
