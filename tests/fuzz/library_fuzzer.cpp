// Any bytes pass the checks that precede loading a library, or are refused. Nothing is loaded.
#include "runtime/library_header.h"
#include "support/check.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  tw::Metadata metadata;
  try {
    metadata = tw::runtime::read_library_header({data, size}).metadata;
  } catch (const tw::InvalidModel&) {
    return 0;
  } catch (const tw::Unsupported&) {
    return 0;
  }
  const std::string text = tw::serialize(metadata);
  tw::ensure(tw::serialize(tw::parse_metadata(text)) == text, "metadata changed in its file");
  return 0;
}
