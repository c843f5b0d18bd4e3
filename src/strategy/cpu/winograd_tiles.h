// How Winograd's algorithm cuts a batch of images into tiles, and a window into pieces.
#pragma once

#include <array>

#include "strategy/cpu/winograd_transforms.h"
#include "strategy/product.h"

namespace tw::cpu {

/// `across` transforms the last axis, and `down` the one before. Each piece of the window has as
/// many taps as they take, and counts as further channels. The taps of a piece lie a stride apart,
/// and the outputs of a tile lie a dilation apart, so that its windows overlap as usual.
struct Tiling {
  const Convolution& conv;
  Transforms down, across;
  std::int64_t multiple = 1;  ///< Of the tiles along the last axis. Those added have no output.

  Transforms along(int axis) const;
  int points() const { return down.points() * across.points(); }

  Shape grid(const Shape& output) const;
  Expr count() const;
  Shape pieces() const;  ///< By axis.
  Expr depth() const;    ///< The channels of all pieces.

  /// The place in the window of a piece's tap. It may lie beyond the window.
  Indices tap(const Expr& piece, const Expr& y, const Expr& x) const;

  /// The piece, row and column of a tap.
  std::array<Expr, 3> find_tap(const Indices& tap) const;

  /// The piece and the channel at a place in the depth.
  std::pair<Expr, Expr> split_depth(const Expr& depth) const;

  /// The weight of `filters` at such a place, or zero beyond the window.
  Expr weight(const Tensor& filters, const Expr& filter, const Expr& depth, const Expr& y,
              const Expr& x) const;

  /// Where an element of a tile is in the output.
  Indices place(const Expr& tile, const Expr& y, const Expr& x, const Expr& channel) const;

  /// The last tiles of an axis may reach beyond the output.
  Expr has_output(const Expr& tile, const Expr& y, const Expr& x) const;
};

/// An element by its tile, its row and column there, and its channel.
using TileElement =
    std::function<Expr(const Expr& tile, const Expr& y, const Expr& x, const Expr& channel)>;

/// The input that a tap of the window gives to the output at a place, or zero in the padding.
using Input = std::function<Expr(Indices place, const Indices& tap)>;

}  // namespace tw::cpu
