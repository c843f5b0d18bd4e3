// What every contraction states, for the schedules of every target.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace tw {

/// `batches` products of [rows, depth] by [depth, columns].
struct Product {
  Expr batches, rows, columns;
  Shape depth;

  // That of a node also says where each element lies in the node's operands and result.
  std::function<Indices(const Expr& batch, const Expr& row, const Indices& k)> left_at;
  std::function<Indices(const Expr& batch, const Indices& k, const Expr& column)> weight_at;
  std::function<Indices(const Expr& batch, const Expr& row, const Expr& column)> result_at;
  std::function<Expr(const Expr& row)> zero_point_at;

  Expr steps() const;  ///< Over all axes of the depth.
  Expr flops() const;
};

/// Axes along which the weights repeat count as further rows. So if the weights' shape is fixed,
/// only the rows can be open, and the weights can be packed while compiling.
Product matmul_product(const Graph& graph, const Node& node);

/// Whether the node is a `gather` of matrices from a stack, each to be the weights of one row.
bool chooses_matrices(const Graph& graph, const Node& node);

/// A convolution over channel-last data. Its lists have an entry for each spatial axis.
struct Convolution {
  Convolution(const Graph& graph, const Node& node);

  ValueId data, weights, result;
  Expr batch, channels, filters;  ///< The last two count one group's inputs and outputs.
  std::int64_t groups;
  Shape input, window, output;
  Ints strides, dilations;
  Exprs before;
  Expr flops;

  int rank() const { return static_cast<int>(input.size()); }
  bool is_depthwise() const { return groups > 1 && is_constant(channels, 1); }
  bool reads_padding() const;
  bool is_pointwise() const;

  /// The coordinate in the input that a tap of the window reads. It may lie in the padding.
  Expr source(int axis, const Expr& position, const Expr& tap) const {
    return position * strides[axis] + tap * dilations[axis] - before[axis];
  }
  Expr is_inside(int axis, const Expr& source) const {
    return (source >= 0) & (source < input[axis]);
  }
  Expr is_inside(const Indices& at) const;

  /// Reduction axes for the taps, after the place in the input that they give the output `at`.
  std::pair<Indices, Indices> over_window(const Indices& at, const Expr& channel) const;

  /// The weights of a depthwise one as `[tap..., channel]`, each passed through `convert`.
  Tensor depthwise_taps(const Tensor& weights, const ExprFunction& convert) const;

  /// Its rows are the output's pixels, in one run across the images' rows, so small maps keep full
  /// tiles. The result refers to this convolution.
  Product as_product() const;
};

}  // namespace tw
