// A table is a tensor of `te::constant`. To schedules and lowering it is one more input of its
// kernel, after those that were listed, and the library holds what is passed for it.
#pragma once

#include "tilewright/array.h"
#include "tilewright/tensor.h"

namespace tw::te {

/// The elements of a table; null for any other tensor.
const Array* table_of(const Tensor& tensor);

inline bool is_table(const Tensor& tensor) { return table_of(tensor) != nullptr; }

}  // namespace tw::te
