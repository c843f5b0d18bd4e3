#include "strategy/matmul.h"

#include "ir/simplify.h"
#include "ops/family.h"
#include "strategy/accesses.h"

namespace tw {

Matmul::Matmul(const Graph& graph, const Node& node)
    : left_(graph[node.inputs[0]].shape), right_(graph[node.inputs[1]].shape) {
  // The operator has checked that the two are equal.
  const auto agreed = [](const Expr& of_weights, const Expr& other) {
    return as_integer(of_weights) ? of_weights : other;
  };
  const Shape& result = graph[node.outputs[0]].shape;
  for (std::size_t axis = 0; axis + 1 < result.size(); ++axis) {
    is_batch_.push_back(axis + 2 < right_.size() && !is_constant(right_[axis], 1));
    if (is_batch_.back()) {
      batch_shape_.push_back(agreed(right_[axis], result[axis]));
    } else {
      row_shape_.push_back(result[axis]);
    }
  }
  batches = simplify(product(batch_shape_));
  rows = simplify(product(row_shape_));
  columns = result.back();
  depth = agreed(right_.end()[-2], left_.back());
}

Indices Matmul::left_at(const Expr& batch, const Expr& row, const Expr& k) const {
  return broadcast(result_at(batch, row, k), left_);
}

Indices Matmul::weight_at(const Expr& batch, const Expr& k, const Expr& column) const {
  if (right_.size() == 2) return {k, column};
  Indices at = result_at(batch, 0, column);
  at.end()[-2] = k;
  return broadcast(at, right_);
}

Indices Matmul::result_at(const Expr& batch, const Expr& row, const Expr& column) const {
  const Indices of_batch = unflatten_index(batch, batch_shape_);
  const Indices of_row = unflatten_index(row, row_shape_);
  auto next_batch = of_batch.begin();
  auto next_row = of_row.begin();
  Indices at;
  for (const bool is_batch : is_batch_) at.push_back(is_batch ? *next_batch++ : *next_row++);
  at.push_back(column);
  return at;
}

}  // namespace tw
