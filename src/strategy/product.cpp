#include "strategy/product.h"

#include "ir/simplify.h"
#include "ops/family.h"
#include "strategy/accesses.h"

namespace tw {

Expr Product::steps() const { return simplify(product(depth)); }

Expr Product::flops() const { return simplify(2 * batches * rows * columns * product(depth)); }

Product matmul_product(const Graph& graph, const Node& node) {
  const Shape& left = graph[node.inputs[0]].shape;
  const Shape& right = graph[node.inputs[1]].shape;
  const Shape& result = graph[node.outputs[0]].shape;
  // The operator has checked that the two are equal.
  const auto agreed = [](const Expr& of_weights, const Expr& other) {
    return as_integer(of_weights) ? of_weights : other;
  };
  Shape batches;
  Shape rows;
  std::vector<bool> is_batch;
  for (std::size_t axis = 0; axis + 1 < result.size(); ++axis) {
    is_batch.push_back(axis + 2 < right.size() && !is_constant(right[axis], 1));
    (is_batch.back() ? batches : rows)
        .push_back(is_batch.back() ? agreed(right[axis], result[axis]) : result[axis]);
  }
  const auto at = [=](const Expr& batch, const Expr& row, const Expr& last) {
    const Indices of_batch = unflatten_index(batch, batches);
    const Indices of_row = unflatten_index(row, rows);
    auto next_batch = of_batch.begin();
    auto next_row = of_row.begin();
    Indices indices;
    for (const bool flag : is_batch) indices.push_back(flag ? *next_batch++ : *next_row++);
    return joined(indices, {last});
  };
  return {simplify(product(batches)),
          simplify(product(rows)),
          result.back(),
          {agreed(right.end()[-2], left.back())},
          [at, left](const Expr& batch, const Expr& row, const Indices& k) {
            return broadcast(at(batch, row, k[0]), left);
          },
          [at, right](const Expr& batch, const Indices& k, const Expr& column) {
            Indices indices = at(batch, 0, column);
            indices.end()[-2] = k[0];
            return right.size() == 2 ? Indices{k[0], column} : broadcast(indices, right);
          },
          at,
          [at](const Expr& row) { return at(0, row, 0).end()[-2]; }};
}

bool chooses_matrices(const Graph& graph, const Node& node) {
  if (!node.is("gather") || graph[node.inputs[0]].rank() != 3 ||
      node.attrs.integer("axis") % 3 != 0)
    return false;
  const std::vector<NodeId>& users = graph[node.outputs[0]].users;
  if (users.size() != 1) return false;
  const Node& user = graph.nodes()[users[0]];
  return user.is("matmul") && user.inputs[1] == node.outputs[0] &&
         is_constant(matmul_product(graph, user).rows, 1);
}

Convolution::Convolution(const Graph& graph, const Node& node)
    : data(node.inputs[0]), weights(node.inputs[1]), result(node.outputs[0]) {
  const Shape& from = graph[data].shape;
  const Shape& kernel = graph[weights].shape;
  const Shape& to = graph[result].shape;
  groups = node.attrs.integer("groups");
  batch = from[0];
  channels = kernel[1];
  filters = simplify(kernel[0] / groups);
  input.assign(from.begin() + 1, from.end() - 1);
  window = part(kernel, 2);
  output.assign(to.begin() + 1, to.end() - 1);
  strides = node.attrs.integers("strides");
  dilations = node.attrs.integers("dilations");
  before = node.attrs.exprs("pads_before");
  strides.resize(rank(), 1);
  dilations.resize(rank(), 1);
  before.resize(rank(), 0);
  flops = 2 * product(to) * product(window) * channels;
}

bool Convolution::reads_padding() const {
  for (int axis = 0; axis < rank(); ++axis) {
    const Expr last = source(axis, output[axis] - 1, window[axis] - 1);
    if (!is_constant(before[axis], 0) || !can_prove(last < input[axis])) return true;
  }
  return false;
}

bool Convolution::is_pointwise() const {
  return is_constant(simplify(product(window)), 1) && !reads_padding();
}

Expr Convolution::is_inside(const Indices& at) const {
  Expr inside = true;
  for (int axis = 0; axis < rank(); ++axis) inside = inside & is_inside(axis, at[axis + 1]);
  return inside;
}

std::pair<Indices, Indices> Convolution::over_window(const Indices& at, const Expr& channel) const {
  Indices place{at[0]};
  Indices tap;
  for (int axis = 0; axis < rank(); ++axis) {
    tap.push_back(te::reduce_axis(window[axis], "tap"));
    place.push_back(source(axis, at[axis + 1], tap.back()));
  }
  return {joined(place, {channel}), tap};
}

Tensor Convolution::depthwise_taps(const Tensor& weights, const ExprFunction& convert) const {
  const auto element = [&](const Indices& i) {
    return convert(weights(joined({i.back(), 0}, part(i, 0, rank()))));
  };
  return te::compute(joined(window, {weights.shape()[0]}), element, "taps");
}

Product Convolution::as_product() const {
  const Shape pixels = joined({batch}, output);
  const bool pointwise = is_pointwise();
  const auto tap = [this, pointwise](const Indices& k) {
    return pointwise ? Indices(rank(), 0) : part(k, 0, rank());
  };
  return {groups,
          simplify(product(pixels)),
          filters,
          joined(pointwise ? Shape{} : window, {channels}),
          [this, pixels, tap](const Expr& group, const Expr& row, const Indices& k) {
            Indices at = unflatten_index(row, pixels);
            for (int axis = 0; axis < rank(); ++axis)
              at[axis + 1] = source(axis, at[axis + 1], tap(k)[axis]);
            return joined(at, {group * channels + k.back()});
          },
          [this, tap](const Expr& group, const Indices& k, const Expr& column) {
            return joined({group * filters + column, k.back()}, tap(k));
          },
          [this, pixels](const Expr& group, const Expr& row, const Expr& column) {
            return joined(unflatten_index(row, pixels), {group * filters + column});
          },
          [pixels](const Expr& row) { return unflatten_index(row, pixels)[0]; }};
}

}  // namespace tw
