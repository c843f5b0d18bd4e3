// A GGUF file or a tokenizer.json gives a tokenizer that works, or is refused with an error.
#include <nlohmann/json.hpp>
#include <string>

#include "import/text/readers.h"
#include "language/tokenizer.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace {

tw::LanguageSpec read_spec(const std::string& bytes) {
  using namespace tw::language;
  if (is_gguf(bytes)) return read_text_keys(Gguf(tw::text_bytes(bytes)), 1);
  try {
    const nlohmann::json file = nlohmann::json::parse(bytes);
    read_start_token(file);
    return {1, read_tokenizer(file, {"<s>"})};
  } catch (const nlohmann::json::exception& error) {
    throw tw::InvalidModel(error.what());
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string bytes(data, size);
  try {
    const tw::LanguageSpec spec = tw::parse_language_spec(serialize(read_spec(bytes)));
    const tw::language::Tokenizer tokenizer(spec.vocabulary);
    std::string rest = bytes;
    const tw::TextPart text{tw::language::take_characters(rest, true), true};
    for (const tw::Token token : tokenizer.encode({&text, 1})) tokenizer.bytes_of(token);
  } catch (const tw::InvalidModel&) {
    return 0;
  } catch (const tw::Unsupported&) {
    return 0;
  } catch (const tw::InvalidInput&) {
    return 0;
  }
  return 0;
}
