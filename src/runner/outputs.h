// The results of `run`, on the screen and in files.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tilewright/array.h"
#include "tilewright/signature.h"

namespace tw::runner {

/// One line with the array's name, type and shape.
std::string output_heading(const std::string& name, const Array& array);

/// One line with its first and last few elements.
std::string preview(const Array& array);

/// The index and value of the `count` largest elements of each row, a line each. Rows run along
/// the last axis that is longer than 1. NaN counts as largest, so that it is seen.
std::string top_elements(const Array& array, int count);

/// The bytes of a .npz archive, or of one array if the path ends in ".npy". In an archive, outputs
/// of one name are numbered.
std::vector<Array> output_file(const std::string& path, std::span<const TensorInfo> outputs,
                               std::span<const Array> arrays);

}  // namespace tw::runner
