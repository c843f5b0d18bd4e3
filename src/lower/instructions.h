// What a machine makes of the loops that a schedule marks for instructions of its own.
#pragma once

#include <vector>

#include "ir/facts.h"
#include "schedule/state.h"

namespace tw {

/// The loops of a `tensorize` step. One that the nest lacks has the extent 1.
struct MatrixNest {
  struct Axis {
    Expr variable, extent;
  };

  const Multiplier& multiplier;
  Axis rows, columns, depth;
  std::vector<Expr> guards;  ///< Of an element. Each is tested only if the earlier ones hold.
  Facts facts;               ///< Around the nest.
};

/// What the nest adds to the load `total`, where `guards` hold.
struct MatrixTerm {
  Expr total;          ///< A `UInt64` is a pair of te/running_softmax.h.
  Expr data, weights;  ///< In the multiplier's types. For a pair, `data` is a `Float32` score.
  std::vector<Expr> guards;
  std::vector<Tensor> copies;  ///< The arrays of the stages that are computed within others.
};

/// These are a CPU's. lower/gpu/instructions.h has a GPU's.
class Instructions {
 public:
  using Combine = std::function<Expr(const Expr&, const Expr&)>;

  Instructions() = default;
  Instructions(const Instructions&) = delete;
  Instructions& operator=(const Instructions&) = delete;
  virtual ~Instructions() = default;

  /// A nest for any other multiplier stays as it is.
  virtual bool takes(const Multiplier& multiplier) const;

  /// Runs a statement about one element for each of them.
  virtual Stmt for_each(const MatrixNest& nest, const Stmt& stmt) const;
  virtual Stmt multiply(const MatrixNest& nest, const MatrixTerm& term);

  /// `loops` holds the one that allocates the `copies` and fills them in each iteration.
  virtual Stmt pipeline(const Stmt& loops, const std::vector<Tensor>& copies, int buffers) const;

  /// Folds `lanes`, of which each thread along x has one, into the load `total`. Null declines.
  virtual Stmt fold_threads(const Tensor& lanes, const Expr& total, const Combine& combine) const;
};

Function build_loops(const ScheduleState& state, Instructions& instructions);

/// A statement, or a value that is otherwise zero, under each of the guards in turn.
Stmt under_guards(const std::vector<Expr>& guards, Stmt stmt);
Expr under_guards(const std::vector<Expr>& guards, Expr value);

}  // namespace tw
