#pragma once

#include <functional>

#include "ir/facts.h"
#include "lower/iteration.h"

namespace tw {

/// The memory of a stage that is computed piece by piece.
///
/// Memory that outlasts the piece makes a sliding window. The last piece's bounds are kept at run
/// time, which makes sliding right for any order of pieces, and whichever of them guards skip.
class Storage {
 public:
  /// `kept` is all that is needed while the memory lasts, `piece` what is needed at once, and
  /// `between` the variables of the loops from there to here.
  Storage(const Tensor& stage, const Box& kept, Box piece, const Indices& between,
          const Facts& facts);

  const Tensor& tensor() const { return tensor_; }

  /// The same load, from where its element is.
  Expr redirect(const Expr& load) const;

  /// Makes the piece available. `build` computes a box.
  Stmt compute(const std::function<Stmt(const Box&)>& build) const;

  /// `body`, with the memory allocated around it.
  Stmt around(const Stmt& body) const;

 private:
  Box piece_;
  Tensor tensor_;
  Indices origin_;         ///< The index of the first element.
  int sliding_ = none;     ///< The axis along which the window moves.
  bool is_ring_ = false;   ///< Whether that axis wraps around.
  Tensor previous_piece_;  ///< The two ends of each axis.
};

}  // namespace tw
