#pragma once

#include <dlpack/dlpack.h>

#include "support/strided.h"

namespace tw::runtime {

DLDataType to_dlpack(DType type);

/// Describes the array, which must outlive the result.
DLTensor to_dlpack(const Array& array);

/// Throws `InvalidInput` if the tensor is malformed, on a device, or of a type that no model has.
StridedView from_dlpack(const DLTensor& tensor);

}  // namespace tw::runtime
