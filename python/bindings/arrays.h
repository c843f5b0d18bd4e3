// Tensors between Python and C++.
#pragma once

#include <optional>

#include "bindings.h"
#include "support/strided.h"

namespace tw::python {

enum class Access : bool { Read, Write };

/// The stream on which a tensor on a CUDA device will be used, in DLPack's numbers. Without one,
/// such a tensor is refused.
using DlpackStream = std::optional<std::uintptr_t>;

/// Views a numpy array or scalar, or any tensor with DLPack or the buffer protocol, and keeps it
/// alive. Throws `InvalidInput` if it is none of these, or of a type that no model has.
StridedView to_view(nb::handle tensor, Access access = Access::Read, DlpackStream stream = {});

/// A numpy array that shares the elements.
nb::object to_numpy(const Array& array);

/// A `numpy.dtype`.
nb::object to_numpy(DType type);

/// Whether it is a Python number, or a list or a tuple, which have no element type of their own.
bool is_plain_numbers(nb::handle given);

/// Throws `InvalidInput` if the lists are ragged, or if the type cannot hold the numbers.
Array from_plain_numbers(nb::handle given, DType type);

}  // namespace tw::python
