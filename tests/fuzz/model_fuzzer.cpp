// Any bytes become a graph, or are refused as a mistake of the user's. Nothing is compiled.
#include "import/import.h"
#include "tilewright/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size) try {
  tw::to_string(tw::import_bytes({data, size}));
  return 0;
} catch (const tw::InvalidModel&) {
  return 0;
} catch (const tw::Unsupported&) {
  return 0;
}
