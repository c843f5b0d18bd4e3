// numpy's files: .npy holds one array, and .npz is a ZIP archive of those.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tilewright/array.h"

namespace tw::runner {

using NamedArrays = std::map<std::string, Array>;

// Each of these throws `InvalidInput` for bytes that are not such a file. A result may view them.
Array parse_npy(const Array& bytes);
NamedArrays parse_npz(const Array& bytes);

// The same from a file, which errors then name.
Array read_npy(const std::string& path);
NamedArrays read_npz(const std::string& path);

/// The bytes of a .npy file, in pieces.
std::vector<Array> npy_pieces(const Array& array);

}  // namespace tw::runner
