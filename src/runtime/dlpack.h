#pragma once

#include <dlpack/dlpack.h>

#include "support/strided.h"

namespace tw::runtime {

DLDataType to_dlpack(DType type);

/// Describes the array, which must outlive the result.
DLTensor to_dlpack(const Array& array);

/// Throws `InvalidInput` if the tensor is malformed, of a type that no model has, or on a device.
/// With `accepts_cuda` a dense one may be on a CUDA device, and only a session may touch its data.
StridedView from_dlpack(const DLTensor& tensor, bool accepts_cuda = false);

}  // namespace tw::runtime
