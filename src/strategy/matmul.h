// The geometry of a matrix product, for the schedules of every target.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace tw {

/// `batches` products of [rows, depth] by [depth, columns]. Axes along which the weights repeat
/// count as further rows. So if the weights' shape is fixed, only `rows` can be symbolic, and they
/// can be packed while compiling.
class Matmul {
 public:
  Matmul(const Graph& graph, const Node& node);

  Indices left_at(const Expr& batch, const Expr& row, const Expr& k) const;
  Indices weight_at(const Expr& batch, const Expr& k, const Expr& column) const;
  Indices result_at(const Expr& batch, const Expr& row, const Expr& column) const;

  Expr batches, rows, columns, depth;

 private:
  Shape left_, right_;
  Shape batch_shape_, row_shape_;
  std::vector<bool> is_batch_;  ///< For each axis of the result but the last.
};

}  // namespace tw
