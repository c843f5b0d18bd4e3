// What the files that define operators share.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/op.h"
#include "ir/expr.h"
#include "ops/lists.h"
#include "tilewright/error.h"
#include "tilewright/te.h"

namespace tw {

using Tensors = std::vector<Tensor>;

// One function a file. ops.cpp lists them.
std::vector<Op> contraction_ops();
std::vector<Op> elementwise_ops();
std::vector<Op> indexing_ops();
std::vector<Op> movement_ops();
std::vector<Op> pooling_ops();
std::vector<Op> reduction_ops();
std::vector<Op> resize_ops();
std::vector<Op> roi_ops();
std::vector<Op> sequential_ops();
std::vector<Op> sorting_ops();

inline AttrSpec axis_attr(std::string name, Attr fallback) {
  return {std::move(name), std::move(fallback), AxisRole::Axis};
}
inline AttrSpec per_axis_attr(std::string name, Attr fallback) {
  return {std::move(name), std::move(fallback), AxisRole::PerAxis};
}

// Each of these reads an attribute, and throws `InvalidModel` if its value does not fit.
int axis_of(const OpCall& call, int rank);
std::vector<bool> axes_of(const OpCall& call, int rank);  ///< Whether each axis is listed.
const Ints& integers_of(const OpCall& call, const std::string& name, int count);
const Exprs& exprs_of(const OpCall& call, const std::string& name, int count);
const std::string& choice_of(const OpCall& call, const std::string& name,
                             std::initializer_list<std::string_view> choices);

/// A list of steps or window sizes, which is all ones if the attribute is empty.
Ints positive_integers_of(const OpCall& call, const std::string& name, int count);

/// A list of pads, which is all zeros if the attribute is empty.
Exprs pads_of(OpCall& call, const std::string& name, int count);

void expect_rank(const Tensor& tensor, int rank, std::string_view role);
void expect_float(const Tensor& tensor);
void expect_same_dtype(const Tensor& a, const Tensor& b);
void require_sizes(OpCall& call, const Shape& shape);  ///< That none is negative.

/// Arithmetic on 16-bit floats is done in `Float32`.
inline DType compute_type(DType type) { return is_half(type) ? DType::Float32 : type; }
inline Expr widen(const Expr& value) { return cast(compute_type(value.dtype()), value); }

/// `tensor` in another element type, which is `tensor` itself if it has that type.
Tensor converted(const Tensor& tensor, DType type);

/// Reads `tensor` at `indices`, or at 0 along each axis whose size is the constant 1.
Expr read_broadcast(const Tensor& tensor, const Indices& indices);

/// The shape that operands share where each size is equal or the constant 1.
Shape common_shape(OpCall& call, std::span<const Shape> shapes);

}  // namespace tw
