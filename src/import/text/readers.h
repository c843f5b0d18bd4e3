// A model may lack a tokenizer, but one that is not understood is refused with `Unsupported`.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "import/language/gguf.h"
#include "import/text/language_spec.h"

namespace tw::language {

LanguageSpec read_text_keys(const Gguf& file, std::int64_t context_length);

/// Errors name the file within the folder.
LanguageSpec read_text_files(const std::string& folder, std::int64_t context_length);

/// A tokenizer.json. `controls` are those that other files call special.
Vocabulary read_tokenizer(const nlohmann::json& file, const std::vector<std::string>& controls);

/// The token that such a file puts before each text, or else an empty text.
std::string read_start_token(const nlohmann::json& file);

}  // namespace tw::language
