// Tensor expressions: what to compute, with nothing yet about how.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/expr.h"
#include "tilewright/tensor.h"

namespace tw::te {

/// A size that is known only at run time.
Expr var(std::string name);

Tensor placeholder(Shape shape, DType dtype = DType::Float32, std::string name = "input");

/// The tensor whose element at each index is `element` of that index.
Tensor compute(Shape shape, const std::function<Expr(const Indices&)>& element,
               std::string name = "compute");

/// A function of the C library that expr.h lacks: "expm1", "log1p", "tan", "asin", "acos", "atan",
/// "sinh", "cosh", "asinh", "acosh", "atanh" or "fmod".
Expr math_function(std::string_view name, std::vector<Expr> operands);

/// An index in [0, extent) for a reduction to run over. The extent may depend on other axes.
Expr reduce_axis(Expr extent, std::string name = "k");

/// Folds `value` over `axes`, starting from `identity` and skipping points where `where` is false,
/// at which `value` reads no memory. `combine` must be associative and commutative. A reduction may
/// stand anywhere in an element; one that is not the whole element becomes a stage of its own.
Expr reduce(Expr value, Indices axes, const std::function<Expr(Expr, Expr)>& combine, Expr identity,
            Expr where = true);

Expr sum(Expr value, Indices axes, Expr where = true);
Expr prod(Expr value, Indices axes, Expr where = true);
Expr reduce_min(Expr value, Indices axes, Expr where = true);
Expr reduce_max(Expr value, Indices axes, Expr where = true);

/// The row-major position among `axes` of the first NaN, or else of the first extreme value. If no
/// point counts, it is the number of points.
Expr argmin(Expr value, Indices axes, Expr where = true);
Expr argmax(Expr value, Indices axes, Expr where = true);

}  // namespace tw::te
