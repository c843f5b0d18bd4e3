// Any bytes are read as GGUF, safetensors or settings, or are refused with an error for the user.
#include <string>

#include "import/import.h"
#include "import/language/folder.h"
#include "import/language/gguf.h"
#include "support/text.h"
#include "tilewright/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string bytes(data, size);
  try {
    if (tw::language::is_gguf(bytes)) {
      tw::import_bytes(std::as_bytes(std::span(bytes)));
    } else if (bytes.starts_with('{')) {
      tw::language::parse_config(bytes);
    } else {
      tw::language::parse_safetensors(tw::text_bytes(bytes));
    }
  } catch (const tw::InvalidModel&) {
    return 0;
  } catch (const tw::Unsupported&) {
    return 0;
  }
  return 0;
}
