// Which reductions are products, and which of their axes are the rows and the columns.
#pragma once

#include "schedule/state.h"
#include "target/target.h"

namespace tw::cpu {

/// What one schedule of a kernel assumes of the open sizes.
struct Assumptions {
  Expr assumed;
  std::vector<Expr> asked;  ///< The conditions that would change the schedule.

  /// False unless it is certain or assumed.
  bool holds(const Expr& condition);
};

/// A reduction whose vectors run along the axis `column`.
struct Contraction {
  enum class Form : std::uint8_t {
    Tiles,
    Streams,  ///< Few rows, and weights that lie along the columns.
    Dots,     ///< Few rows, and weights that lie along the depth.
  };

  Contraction(const Definition& definition, int column, int row = none);

  Form form = Form::Tiles;
  Indices axes, depth;
  Shape sizes;                ///< Of the axes.
  int grouped = none;         ///< An axis that is divided into groups. Its size is that of one.
  int column, row;            ///< Tiles run along `row`.
  std::vector<int> rows;      ///< The axes along which the weights stay the same. `row` is last.
  std::vector<int> batches;   ///< All others.
  std::vector<Expr> weights;  ///< The loads that vary along the columns.
  std::vector<Expr> others;

  /// Whether the columns are not the last axis, so that the sums have to be transposed.
  bool is_turned() const { return column + 1 < std::ssize(axes); }
  Expr count(const std::vector<int>& some) const;
  Expr steps() const;
  int word_axis() const;  ///< Of the depth: for tiles the longest, and otherwise the last.

  /// Whether neighbours along an axis take the same elements of a load, at other steps.
  bool slides(const Expr& load, const Expr& axis) const;

  /// The order of axes that puts the columns last, if a load's tensor can be cut into panels.
  std::optional<std::vector<int>> panel_order(const Expr& load) const;
};

/// Whether a formula has many times the elements that it reads, and so is too large to store.
bool outgrows_source(const Expr& element, const Indices& axes);

bool is_contiguous(const Expr& load, const Expr& axis);

/// The cheapest form. Tiles need loads that vary along the rows and others that vary along the
/// columns, but none along both.
std::optional<Contraction> find_contraction(const ScheduleState& state, TensorId id,
                                            const Target& target, Assumptions& assumptions);

/// The multiplier for which factors are worth staging, or null: narrow integers, floats that take
/// more than a load, and one tensor that is needed in two layouts. Words run along `word_axis`.
const Multiplier* find_multiplier(const Definition& sums, const Contraction& c,
                                  const Target& target);

}  // namespace tw::cpu
