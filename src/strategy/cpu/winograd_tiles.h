// How Winograd's algorithm cuts a batch of images into square tiles.
#pragma once

#include "ir/simplify.h"
#include "strategy/cpu/implementations.h"

namespace tw::cpu {

struct Tiling {
  const Convolution& conv;
  int side;  ///< In outputs. A tile reads two more rows and columns than that.

  Shape grid() const {
    return simplify(
        Shape{conv.batch, ceil_div(conv.output[0], side), ceil_div(conv.output[1], side)});
  }
  Expr count() const { return simplify(product(grid())); }

  /// Where an element of a tile is in the output.
  Indices place(const Expr& tile, const Expr& y, const Expr& x, const Expr& channel) const {
    const Indices at = unflatten_index(tile, grid());
    return {at[0], at[1] * side + y, at[2] * side + x, channel};
  }

  /// The last tiles of an axis may reach beyond the output.
  Expr has_output(const Expr& tile, const Expr& y, const Expr& x) const {
    const Indices at = place(tile, y, x, 0);
    return (at[1] < conv.output[0]) & (at[2] < conv.output[1]);
  }
};

/// An element by its tile, its row and column there, and its channel.
using TileElement =
    std::function<Expr(const Expr& tile, const Expr& y, const Expr& x, const Expr& channel)>;

}  // namespace tw::cpu
