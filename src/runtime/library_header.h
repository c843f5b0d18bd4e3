#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/metadata.h"

namespace tw::runtime {

/// The section with a language model's tokenizer, chat template and settings. A run needs none of
/// it.
constexpr const char* language_section = ".tilewright.language";

/// What the file of a compiled library says, before any of it is loaded.
struct LibraryHeader {
  std::string_view architecture;  ///< As `host_architecture` spells it.
  Metadata metadata;
  std::string_view weights;  ///< The whole section.

  /// Where they are loaded, counted from the library's start, if they end the file in a read-only
  /// segment of their own. Otherwise 0.
  std::uint64_t weights_address = 0;
};

/// Whether the bytes start as a library does, rather than as a model.
bool is_elf(std::string_view bytes);

/// The same for a path. Only a regular file can be, since looking into a pipe would use it up.
bool is_library_file(const std::string& path);

/// A section of a library that has been validated, or nothing.
std::string_view library_section(std::string_view bytes, std::string_view name);

/// Checks that the file is a whole library, for whichever target. The dynamic loader checks little,
/// and dies of SIGBUS on a truncated file. Throws `InvalidModel` or `Unsupported`.
LibraryHeader read_library_header(std::string_view bytes);

}  // namespace tw::runtime
