// Weights lie in panels as wide as a tile, in the order in which it uses them.
#pragma once

#include "strategy/cpu/factors.h"
#include "strategy/cpu/tile.h"
#include "strategy/product.h"

namespace tw::cpu {

using Weight = std::function<Expr(const Indices& outer, const Indices& depth, const Expr& column)>;

/// Weights as `[outer..., panel, depth..., column in the panel]`. Where the tile has streams, an
/// axis for those comes before the panel.
Tensor lay_out(const Tile& tile, const Shape& outer, const Shape& depth, const Expr& columns,
               const Weight& weight);

/// The same in the type of their sums, with zeros past the last column.
Tensor make_panels(const Tile& tile, const Shape& outer, const Shape& depth, const Expr& columns,
                   const Weight& weight);
Expr read_panels(const Tensor& panels, Indices outer, const Indices& depth, const Expr& column);

/// The weights of a product, as `make_panels` lays them out with the batch outermost.
struct Panels {
  Tensor stored;  ///< The kernel's input, if they were packed while compiling. It may be narrow.
  Tensor stage;   ///< What makes the tile's factors while the model runs, if anything has to.
  bool is_turned = false;  ///< Whether that stage reads its weights across their rows.
  Weight scale;  ///< Of encoded weights, if each column has one, which the factors then lack.

  const Tensor& factors() const { return stage.defined() ? stage : stored; }

  /// A sum of products with the factors, made one with the weights.
  Expr scaled(const Expr& sum, const Expr& batch, const Product& p, const Expr& column) const;

  /// Widens narrow panels into `stage` once in each iteration of a loop.
  void decode_at(Schedule& s, Loop at, const Tile& tile) const;
};

/// The extents of a product's depth in steps, each of which takes a word of `Factors::parts`.
Shape steps_of(const Product& p, const Factors& f);

/// One of the elements of the depth that a step takes.
Indices depth_at(const Indices& step, int part, const Factors& f);

/// `value`, or zero in the part of the last word that lies beyond the depth.
Expr or_zero(const Product& p, const Factors& f, const Expr& k, const Expr& value);

Panels pack_panels(Draft& draft, ValueId weights, const Product& p, const Tile& tile,
                   const Factors& f);

/// Whether weights of this size are unlikely to be in the first-level cache when they are needed.
bool is_worth_prefetching(const Tensor& weights);

}  // namespace tw::cpu
