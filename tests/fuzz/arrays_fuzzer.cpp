// Any bytes are read as a .npy or .npz file or refused, and what is read survives being written.
#include <string>

#include "runner/npy.h"
#include "runner/zip.h"
#include "support/check.h"
#include "support/text.h"

namespace tw {
namespace {

runner::NamedArrays read(const Array& bytes) try {
  if (runner::is_zip(bytes_text(bytes))) return runner::parse_npz(bytes);
  return {{"", runner::parse_npy(bytes)}};
} catch (const InvalidInput&) {
  return {};
}

void check_round_trip(const Array& array) {
  std::string file;
  for (const Array& piece : runner::npy_pieces(array)) file += bytes_text(piece);
  const Array copy = runner::parse_npy(text_bytes(file));
  ensure(copy.dtype() == array.dtype() && copy.shape() == array.shape() &&
             bytes_text(copy) == bytes_text(array),
         "an array changed in its file");
}

}  // namespace
}  // namespace tw

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t* data, std::size_t size) {
  const tw::Array bytes(tw::DType::UInt8, {static_cast<std::int64_t>(size)}, data);
  for (const auto& [name, array] : tw::read(bytes)) tw::check_round_trip(array);
  return 0;
}
