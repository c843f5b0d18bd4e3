// Any bytes that pass for a TFLite model are imported, or are refused with an error for the user.
#include <string>

#include "import/import.h"
#include "tilewright/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  if (size < 8) return -1;
  std::string model(data, size);
  model.replace(4, 4, "TFL3");
  try {
    tw::import_bytes(std::as_bytes(std::span(model)));
  } catch (const tw::InvalidModel&) {
    return 0;
  } catch (const tw::Unsupported&) {
    return 0;
  }
  return 0;
}
