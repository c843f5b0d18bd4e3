// All of a language model besides its graph. A library stores it in a section of its own.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "import/text/vocabulary.h"

namespace tw {

struct LanguageSpec {
  std::int64_t context_length = 0;  ///< 0 if the model is no language model.
  Vocabulary vocabulary;
  std::int32_t start_token = -1;  ///< What stands for an empty prompt, if anything.
  bool adds_start_token = false;  ///< Whether it begins every prompt.
  std::vector<std::int32_t> end_tokens;
  std::string chat_template;
  std::map<std::string, std::string> named_tokens;  ///< For the template, such as "eos_token".

  /// What the file recommends, under the names that `GenerateOptions` has.
  std::map<std::string, double> sampling;

  /// Unless 0, a run that ends beyond this length rotates its keys at other frequencies.
  std::int64_t short_context = 0;
};

/// The names under which models end a turn or a text, although their files may not say so.
constexpr std::string_view usual_end_tokens[]{"<|im_end|>", "<|eot_id|>", "<|end|>",
                                              "<end_of_turn>", "<|endoftext|>"};

std::string serialize(const LanguageSpec& spec);

/// Throws `InvalidModel` if the bytes are damaged.
LanguageSpec parse_language_spec(std::string_view bytes);

}  // namespace tw
