#include "strategy/cpu/winograd_tiles.h"

#include "ir/simplify.h"
#include "ops/lists.h"

namespace tw::cpu {
namespace {

std::int64_t spacing(const Tiling& t, int axis) {
  return t.along(axis).is_identity() ? 1 : t.conv.dilations[axis];
}

std::int64_t phases(const Tiling& t, int axis) {
  return t.along(axis).is_identity() ? 1 : t.conv.strides[axis];
}

Expr coordinate(const Tiling& t, int axis, const Expr& y, const Expr& x) {
  return axis == t.conv.rank() - 1 ? x : axis == t.conv.rank() - 2 ? y : 0;
}

}  // namespace

Transforms Tiling::along(int axis) const {
  return axis == conv.rank() - 1 ? across : axis == conv.rank() - 2 ? down : Transforms();
}

Shape Tiling::grid(const Shape& output) const {
  Shape sizes;
  for (int axis = 0; axis < conv.rank(); ++axis) {
    const std::int64_t step = spacing(*this, axis);
    sizes.push_back(simplify(ceil_div(output[axis], along(axis).outputs * step) * step));
  }
  sizes.back() = simplify(ceil_div(sizes.back(), multiple) * multiple);
  return sizes;
}

Expr Tiling::count() const { return simplify(conv.batch * product(grid(conv.output))); }

Shape Tiling::pieces() const {
  Shape counts;
  for (int axis = 0; axis < conv.rank(); ++axis) {
    const std::int64_t step = phases(*this, axis);
    counts.push_back(simplify(ceil_div(conv.window[axis], along(axis).taps * step) * step));
  }
  return counts;
}

Expr Tiling::depth() const { return simplify(product(pieces()) * conv.channels); }

Indices Tiling::tap(const Expr& piece, const Expr& y, const Expr& x) const {
  Indices at = unflatten_index(piece, pieces());
  for (int axis = 0; axis < conv.rank(); ++axis) {
    const std::int64_t step = phases(*this, axis);
    at[axis] = (at[axis] / step * along(axis).taps + coordinate(*this, axis, y, x)) * step +
               at[axis] % step;
  }
  return simplify(at);
}

std::array<Expr, 3> Tiling::find_tap(const Indices& tap) const {
  Indices piece;
  Indices within{0};
  for (int axis = 0; axis < conv.rank(); ++axis) {
    const std::int64_t step = phases(*this, axis);
    piece.push_back(tap[axis] / (along(axis).taps * step) * step + tap[axis] % step);
    within.push_back(simplify(tap[axis] / step % along(axis).taps));
  }
  return {simplify(flatten_index(piece, pieces())), within.end()[-2], within.back()};
}

std::pair<Expr, Expr> Tiling::split_depth(const Expr& depth) const {
  return {simplify(depth / conv.channels), simplify(depth % conv.channels)};
}

Expr Tiling::weight(const Tensor& filters, const Expr& filter, const Expr& depth, const Expr& y,
                    const Expr& x) const {
  const auto [piece, channel] = split_depth(depth);
  const Indices at = tap(piece, y, x);
  return select(simplify(at.back() < conv.window.back()), filters(joined({filter, channel}, at)),
                0);
}

Indices Tiling::place(const Expr& tile, const Expr& y, const Expr& x, const Expr& channel) const {
  Indices at = unflatten_index(tile, joined({conv.batch}, grid(conv.output)));
  for (int axis = 0; axis < conv.rank(); ++axis) {
    const std::int64_t step = spacing(*this, axis);
    Expr& position = at[axis + 1];
    position = (position / step * along(axis).outputs + coordinate(*this, axis, y, x)) * step +
               position % step;
  }
  return joined(at, {channel});
}

Expr Tiling::has_output(const Expr& tile, const Expr& y, const Expr& x) const {
  const Indices at = place(tile, y, x, 0);
  Expr inside = true;
  for (int axis = 0; axis < conv.rank(); ++axis)
    inside = inside & (at[axis + 1] < conv.output[axis]);
  return inside;
}

}  // namespace tw::cpu
