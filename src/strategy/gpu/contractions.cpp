// Matrix products and convolutions, with the epilogue applied while the sums are in registers.
#include <algorithm>

#include "ir/simplify.h"
#include "ops/family.h"
#include "strategy/cpu/implementations.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/tile.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

using cpu::Convolution;
using Locator = std::function<Indices(const Expr& batch, const Expr& row, const Expr& column)>;

/// With fewer rows or columns there is too little reuse to repay shared memory.
constexpr std::int64_t min_side = 4;

/// A wider window is not unrolled.
constexpr std::int64_t max_taps = 7;

/// The anchor's second operand, as matrices. Constant weights are stored as the tiles read them.
Operand weights_of(Draft& draft, const ProductSizes& sizes, const Tile& tile,
                   const Locator& locate) {
  const ValueId weights = draft.anchor().inputs[1];
  if (!draft.is_foldable(weights)) {
    Operand operand = operand_of(draft, weights, locate);
    if (!draft.anchor().is("matmul")) operand = {operand.element, true};
    return operand;
  }
  const Tensor packed = draft.packed(weights, [&](const Tensor& source) {
    const auto element = [&](const Indices& i) {
      return select((i[1] < sizes.depth) & (i[2] < sizes.columns), source(locate(i[0], i[1], i[2])),
                    0);
    };
    return te::compute({sizes.batches, rounded_up(sizes.depth, tile.depth),
                        rounded_up(sizes.columns, tile.width())},
                       element, "weights");
  });
  return {[packed](const Expr& batch, const Expr& k, const Expr& column) {
            return packed(batch, k, column);
          },
          false, vector_lanes, true};
}

/// The stage that stores the group's result, given the anchor's `element` at each of `axes`.
Tensor with_epilogue(Draft& draft, const Indices& axes, Element element, const Expr& where) {
  const ValueId from = draft.anchor().outputs[0];
  const ValueId to = draft.last().outputs[0];
  element.value = cast(draft.graph()[from].dtype, element.value);
  return draft.output(to, axes, draft.forward(from, std::move(element), to), where);
}

DType sum_type(const Draft& draft) {
  return compute_type(draft.graph()[draft.anchor().outputs[0]].dtype);
}

std::optional<ScheduledKernel> tiled(Draft& draft, std::string name, const ProductSizes& sizes,
                                     const Operand& left, const Locator& weight_at,
                                     const Locator& result_at) {
  if (std::min(typical(sizes.rows), typical(sizes.columns)) < min_side) return {};
  const Tile tile = best_tile(sizes, sum_type(draft));
  const TiledProduct product(sizes, tile, sum_type(draft), left,
                             weights_of(draft, sizes, tile, weight_at));
  const Indices i = te::axes_of(product.sums().shape());
  const Tensor output = with_epilogue(draft, i, {result_at(i[0], i[1], i[2]), product.sums()(i)},
                                      (i[1] < sizes.rows) & is_below(i[2], sizes.columns));

  Schedule s = draft.begin({output});
  const std::vector<Loop> loops = s.get_loops(output);
  const auto [rows, row] = s.split(loops[1], tile.height());
  const auto [columns, column] = s.split(loops[2], tile.width());
  s.reorder({columns, row});
  const Loop block = s.fuse({loops[0], rows, columns});
  s.bind(block, GpuAxis::BlockX);
  product.schedule(s, block, row, column);
  return draft.finish(std::move(s), std::move(name),
                      2 * sizes.batches * sizes.rows * sizes.columns * sizes.depth);
}

/// `at`, with 0 along each axis that `shape` broadcasts.
Indices broadcast(Indices at, const Shape& shape) {
  at.erase(at.begin(), at.end() - std::ssize(shape));
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    if (is_constant(shape[axis], 1)) at[axis] = 0;
  }
  return at;
}

/// An element of the input, or zero in the padding. `pixel` is the image and the coordinates.
Expr read_tap(Draft& draft, const Convolution& conv, Indices pixel, const Indices& tap,
              const Expr& channel) {
  Expr inside = true;
  for (int axis = 0; axis < conv.rank(); ++axis) {
    pixel[axis + 1] = conv.source(axis, pixel[axis + 1], tap[axis]);
    inside = inside & conv.is_inside(axis, pixel[axis + 1]);
  }
  return select(inside, draft.read(conv.data, joined(pixel, {channel})), 0);
}

/// A thread takes a vector of channels in a run of pixels, whose windows overlap in its registers.
ScheduledKernel by_channel(Draft& draft, const Convolution& conv) {
  const DType type = sum_type(draft);
  const int last = conv.rank() - 1;
  Shape domain = draft.graph()[conv.result].shape;
  const std::int64_t lanes = lanes_in(domain.back());
  const std::int64_t spare = typical(product(domain)) / (lanes * busy_threads);
  const std::int64_t pixels = spare >= 4 ? 4 : spare >= 2 ? 2 : 1;
  domain[last + 1] = rounded_up(conv.output[last], pixels);

  const auto tap_of = [&](const Tensor& weights, const Indices& i) {
    return weights(joined({i.back(), 0}, part(i, 0, conv.rank())));
  };
  Tensor taps;
  if (draft.is_foldable(conv.weights)) {
    taps = draft.packed(conv.weights, [&](const Tensor& weights) {
      return te::compute(
          joined(conv.window, {domain.back()}),
          [&](const Indices& i) { return tap_of(weights, i); }, "taps");
    });
  }
  const auto sum = [&](const Indices& i) {
    Indices k;
    for (const Expr& extent : conv.window) k.push_back(te::reduce_axis(extent, "tap"));
    const Expr weight = taps.defined() ? taps(joined(k, {i.back()}))
                                       : draft.read(conv.weights, joined({i.back(), 0}, k));
    const Expr value = read_tap(draft, conv, part(i, 0, last + 2), k, i.back() / conv.filters);
    return te::sum(cast(type, value) * cast(type, weight), k);
  };
  const Tensor sums = te::compute(domain, sum, "sums");
  const Indices i = te::axes_of(domain);
  const Tensor output = with_epilogue(draft, i, {i, sums(i)}, i[last + 1] < conv.output[last]);

  Schedule s = draft.begin({output});
  std::vector<Loop> loops = s.get_loops(output);
  const auto [run, pixel] = s.split(loops[last + 1], pixels);
  const auto [vector, lane] = s.split(loops[last + 2], lanes);
  s.reorder({vector, pixel});
  s.unroll(pixel);
  s.vectorize(lane);
  loops.resize(last + 1);
  loops.insert(loops.end(), {run, vector});
  const Loop thread = spread_over_grid(s, loops, block_threads / 2);

  loops = s.get_loops(sums);
  s.compute_at(sums, thread);
  std::vector<Loop> order(loops.begin() + sums.rank(), loops.end());
  order.insert(order.end(), {loops[last + 1], loops[last + 2]});
  s.reorder(order);
  if (as_integer(conv.window[last]).value_or(max_taps + 1) <= max_taps) s.unroll(loops.back());
  s.unroll(loops[last + 1]);
  s.vectorize(loops[last + 2]);
  return draft.finish(std::move(s), "depthwise", conv.flops);
}

}  // namespace

std::optional<ScheduledKernel> matmul(Draft& draft) {
  const Node& node = draft.anchor();
  const Shape& left = draft.graph()[node.inputs[0]].shape;
  const Shape& right = draft.graph()[node.inputs[1]].shape;
  const Shape& result = draft.graph()[node.outputs[0]].shape;
  const int rank = static_cast<int>(result.size());

  // Axes along which the weights repeat count as further rows.
  int batch_rank = static_cast<int>(right.size()) - 2;
  while (batch_rank > 0 && is_constant(right[batch_rank - 1], 1)) --batch_rank;
  const Shape batches = part(result, 0, batch_rank);
  const Shape rows = part(result, batch_rank, rank - 1);
  const Locator result_at = [&](const Expr& batch, const Expr& row, const Expr& column) {
    return joined(joined(unflatten_index(batch, batches), unflatten_index(row, rows)), {column});
  };
  const Locator left_at = [&](const Expr& batch, const Expr& row, const Expr& k) {
    return broadcast(result_at(batch, row, k), left);
  };
  const Locator weight_at = [&](const Expr& batch, const Expr& k, const Expr& column) {
    return broadcast(replaced(result_at(batch, 0, column), rank - 2, k), right);
  };
  return tiled(draft, "matmul",
               {simplify(product(batches)), simplify(product(rows)), result.back(), left.back()},
               operand_of(draft, node.inputs[0], left_at), weight_at, result_at);
}

/// A product whose rows are output pixels, and whose depth runs over the window and the channels.
std::optional<ScheduledKernel> convolution(Draft& draft) {
  const Convolution conv(draft);
  if (conv.groups > 1 && is_constant(conv.channels, 1)) return by_channel(draft, conv);
  const Shape pixels = joined({conv.batch}, conv.output);
  const Shape taps = joined(conv.window, {conv.channels});
  const Indices axes = te::axes_of(draft.graph()[conv.data].shape);
  const bool planar = !runs_along(draft.read(conv.data, axes), axes.back());
  const Operand left{[&](const Expr& group, const Expr& row, const Expr& k) {
                       const Indices tap = unflatten_index(k, taps);
                       return read_tap(draft, conv, unflatten_index(row, pixels), tap,
                                       group * conv.channels + tap.back());
                     },
                     planar, planar ? 1 : lanes_in(conv.channels)};
  const Locator weight_at = [&](const Expr& group, const Expr& k, const Expr& column) {
    const Indices tap = unflatten_index(k, taps);
    return joined({group * conv.filters + column, tap.back()}, part(tap, 0, conv.rank()));
  };
  const Locator result_at = [&](const Expr& group, const Expr& row, const Expr& column) {
    return joined(unflatten_index(row, pixels), {group * conv.filters + column});
  };
  return tiled(draft, "implicit matmul",
               {conv.groups, simplify(product(pixels)), conv.filters, simplify(product(taps))},
               left, weight_at, result_at);
}

}  // namespace tw::gpu
