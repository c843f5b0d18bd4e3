#pragma once

#include <array>
#include <map>
#include <set>
#include <vector>

#include "ir/interval.h"
#include "schedule/state.h"

namespace tw {

/// An interval of indices for each axis.
using Box = std::vector<Interval>;

/// The extent of the inner loop of a split, where it varies with the outer one.
struct PieceSize {
  struct Case {
    Expr condition;  ///< Is tested only if no earlier one held.
    std::int64_t size;
  };

  Expr variable;  ///< Stands for `formula` until the loops inside have been built.
  Expr formula;
  int position;             ///< It is known inside the loop at this position.
  bool reduces;             ///< Whether it belongs to a reduction axis.
  std::vector<Case> cases;  ///< The largest first. If the last one's is true, they are complete.
};

/// The sizes that the variable of each enclosing `PieceSize` can take, where they are few.
using KnownSizes = ExprMap<std::vector<std::int64_t>>;

/// The loops of one stage over one box: their extents, and the point that each iteration computes.
class IterationSpace {
 public:
  /// `box` has an interval for each of `all_axes`.
  IterationSpace(const ScheduleState& state, const Stage& stage, Box box, KnownSizes& known);

  const Expr& variable(int position) const { return values_.at(stage_.loops[position]); }
  const Expr& extent(int position) const { return extents_.at(stage_.loops[position]); }
  const Indices& point() const { return point_; }
  const std::vector<PieceSize>& sizes() const { return sizes_; }

  /// What must hold for an iteration to lie in the box, for spatial or for reduction axes.
  const std::vector<Expr>& guards(bool reduces) const { return guards_[reduces ? 1 : 0]; }

  /// The position of the innermost loop that `expr` depends on, or `none`.
  int position_of(const Expr& expr) const;

  /// The points of one iteration of the loop at `position`.
  Box box_inside(int position) const;

 private:
  std::vector<int> positions_below(IterId iter) const;
  bool nests(const Relation& split) const;
  void find_extents(const Relation& relation, KnownSizes& known);
  void find_values(const Relation& relation, const KnownSizes& known);
  Expr piece_start(const Relation& split, const Expr& piece) const;
  Expr piece_size(const Relation& split, const Expr& piece) const;
  std::vector<PieceSize::Case> cases(const Relation& split, const KnownSizes& known) const;

  const ScheduleState& state_;
  const Stage& stage_;
  std::vector<Relation> relations_;  ///< With the factors that suit the box.
  Box box_;
  std::map<IterId, Expr> extents_, values_;
  std::set<IterId> uneven_;  ///< The inner loops of splits whose pieces differ.
  Indices point_;
  std::vector<PieceSize> sizes_;
  std::array<std::vector<Expr>, 2> guards_;
};

}  // namespace tw
