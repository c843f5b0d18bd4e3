#pragma once

#include <string_view>

#include "runtime/metadata.h"

namespace tw::runtime {

/// What the file of a compiled library says, before any of it is loaded.
struct LibraryHeader {
  std::string_view architecture;  ///< As `host_architecture` spells it.
  Metadata metadata;
  std::string_view weights;  ///< The whole section.
};

/// Whether the bytes start as a library does, rather than as a model.
bool is_elf(std::string_view bytes);

/// Checks that the file is a whole library, for whichever target. The dynamic loader checks little,
/// and dies of SIGBUS on a truncated file. Throws `InvalidModel` or `Unsupported`.
LibraryHeader read_library_header(std::string_view bytes);

}  // namespace tw::runtime
