// As much of the ZIP format as .npz files use: stored or deflated entries, and ZIP64.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/array.h"

namespace tw::runner {

struct ZipEntry {
  std::string name;
  std::vector<Array> pieces;  ///< Its bytes. An entry that was read has exactly one piece.
};

bool is_zip(std::string_view bytes);

/// Checks each entry's checksum. Throws `InvalidInput` if the archive is damaged.
std::vector<ZipEntry> parse_zip(const Array& bytes);

/// The bytes of an archive that stores the entries, in pieces.
std::vector<Array> zip_pieces(std::span<const ZipEntry> entries);

/// Between an unsigned number and its bytes, of which there are at most eight.
std::uint64_t little_endian(std::string_view bytes);
std::string little_endian(std::uint64_t value, int bytes);

}  // namespace tw::runner
