// Expressions, tensors and element types between Python and C++.
#pragma once

#include <string_view>
#include <vector>

#include "bindings.h"
#include "tilewright/tensor.h"

namespace tw::python {

/// Takes an expression or a number, also numpy's. Gives an undefined one for anything else.
Expr try_expr(nb::handle value);
Expr to_expr(nb::handle value, std::string_view what);

/// Takes a list or a tuple, or else one item.
std::vector<nb::object> to_items(nb::handle items);
std::vector<Expr> to_exprs(nb::handle values, std::string_view what);

Tensor to_tensor(nb::handle tensor, std::string_view what);
std::vector<Tensor> to_tensors(nb::handle tensors, std::string_view what);

/// Takes a name, or anything that `numpy.dtype` does.
DType to_dtype(nb::handle type);

/// Constants become Python's numbers.
nb::tuple to_tuple(const std::vector<Expr>& exprs);

}  // namespace tw::python
