// Tensor expressions: what to compute, with nothing yet about how.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/array.h"
#include "tilewright/expr.h"
#include "tilewright/tensor.h"

namespace tw::te {

/// A size that is known only at run time.
Expr var(std::string name);

Tensor placeholder(Shape shape, DType dtype = DType::Float32, std::string name = "input");

/// A number that each run is given. It is listed among the inputs, as a tensor of no axes.
class Parameter : public Expr {
 public:
  explicit Parameter(const Tensor& input) : Expr(input()), input_(input) {}
  operator Tensor() const { return input_; }

 private:
  Tensor input_;
};

inline Parameter scalar(std::string name, DType dtype = DType::Float32) {
  return Parameter(placeholder({}, dtype, std::move(name)));
}

/// A table that the kernel holds, with a copy of these elements. It is not listed as an input.
Tensor constant(const Array& array, std::string name = "constant");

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

using Tuple = std::vector<Expr>;

/// `reduce` for several values of any types at once. They share one stage.
Tuple reduce_tuple(const Tuple& values, Indices axes,
                   const std::function<Tuple(const Tuple&, const Tuple&)>& combine, Tuple identity,
                   Expr where = true);

/// `compute` for several tensors, which share their reductions. They are called `name_0` and so on.
std::vector<Tensor> compute_tuple(const Shape& shape,
                                  const std::function<Tuple(const Indices&)>& elements,
                                  const std::string& name = "compute");

/// Zeros, to which each point of `axes` where `where` holds adds `value` at `index`. The order of
/// the additions depends on the sizes, and not on the threads.
Tensor scatter_add(const Shape& shape, Indices index, const Expr& value, const Indices& axes,
                   Expr where = true, const std::string& name = "scatter_add");

/// How many of the integers `values` equal each number in [0, bins), as `Int64`.
Tensor histogram(const Tensor& values, const Expr& bins, const std::string& name = "histogram");

}  // namespace tw::te
