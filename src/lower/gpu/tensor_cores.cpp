// A warp's matrices are made of cells of eight rows, and lane l has a part of row l / 4 of each.
//
//   An operand's cell is 16 bytes of the depth, and the lane's register holds bytes 4 (l % 4) on.
//   The weights count their columns as rows. An instruction takes its cells rows first.
//   A cell of sums is eight columns, of which the lane holds 2 (l % 4) and the next.
#include <fmt/format.h>

#include <algorithm>
#include <numbers>
#include <numeric>
#include <ranges>
#include <utility>

#include "ir/scalar.h"
#include "ir/simplifier.h"
#include "ir/words.h"
#include "lower/gpu/instructions.h"
#include "target/multipliers.h"
#include "te/running_softmax.h"
#include "tilewright/error.h"

namespace tw::gpu {
namespace {

constexpr std::int64_t cell = 8;
constexpr std::int64_t row_lanes = 4;
constexpr std::int64_t max_sums = 256;  ///< A thread has no more registers.
constexpr std::int64_t max_unrolled_steps = 16;

using Axis = MatrixNest::Axis;

Stmt unrolled(const std::string& name, const Expr& count,
              const std::function<Stmt(const Expr&)>& body) {
  const Expr index = size_variable(name);
  return for_loop(index, count, body(index), LoopKind::Unrolled);
}

/// The elements of a nest, in the lanes that hold them.
struct Cells {
  explicit Cells(const MatrixNest& nest)
      : nest(nest), rows(count(nest.rows, nest.multiplier.m)), columns(count(nest.columns, cell)) {
    if (2 * rows * columns > max_sums) refuse(nest.columns);
  }

  [[noreturn]] void refuse(const Axis& axis) const {
    throw Unsupported(
        fmt::format("a warp holds at most {} elements of a nest for {}, so split {:?}",
                    max_sums * warp_lanes, nest.multiplier.name, axis.variable->name));
  }

  std::int64_t count(const Axis& axis, std::int64_t multiple) const {
    const auto most = nest.facts.upper_bound(axis.extent);
    if (!most || most > max_sums * warp_lanes) refuse(axis);
    return ceil_div(std::max<std::int64_t>(*most, 1), multiple) * multiple / cell;
  }

  /// `make` gives a statement about the element at the nest's variables, from its place among the
  /// lane's sums. Those that one instruction takes are together.
  Stmt each(const std::function<Stmt(const Expr& place)>& make) const {
    const std::int64_t stacked = nest.multiplier.m / cell;
    return unrolled("row", rows, [&](const Expr& row) {
      return unrolled("column", columns, [&](const Expr& column) {
        return unrolled("half", 2, [&](const Expr& half) {
          const Expr place =
              ((row / stacked * columns + column) * stacked + row % stacked) * 2 + half;
          return substitute(make(place),
                            {{nest.rows.variable, row * cell + lane / row_lanes},
                             {nest.columns.variable, column * cell + lane % row_lanes * 2 + half}});
        });
      });
    });
  }

  std::vector<Expr> guards() const {
    std::vector<Expr> all{nest.rows.variable < nest.rows.extent,
                          nest.columns.variable < nest.columns.extent};
    all.insert(all.end(), nest.guards.begin(), nest.guards.end());
    return all;
  }

  Stmt in_warp(const Stmt& body) const {
    return for_loop(lane, warp_lanes, body, LoopKind::ThreadX);
  }

  const MatrixNest& nest;
  std::int64_t rows, columns;
  Expr lane = size_variable("lane");
};

/// The approximation errs far less than the rounding that follows.
Expr with_fast_power(const Expr& operand) {
  if (operand->kind == Kind::Cast && is_half(operand.dtype()))
    return cast(operand.dtype(), with_fast_power(operand->args[0]));
  if (operand->kind != Kind::Math || operand->function != Math::Exp ||
      operand.dtype() != DType::Float32) {
    return operand;
  }
  return call(DType::Float32, "fast_power_of_two", {operand->args[0] * std::numbers::log2e});
}

/// The data or the weights, and how they get into a warp's registers.
class Factor {
 public:
  /// `own` is the axis of its rows, and `other` the one along which it does not vary.
  Factor(const Cells& cells, const MatrixTerm& term, const Expr& element, const Axis& own,
         const Axis& other, std::int64_t count, std::int64_t stacked)
      : cells_(cells),
        own_(own),
        depth_(cells.nest.depth),
        element_(element),
        count_(count),
        stacked_(stacked),
        per_chunk_(chunk_bytes / size_of(element.dtype())),
        deep_(cells.nest.multiplier.k / per_chunk_),
        guards_{own.variable < own.extent, depth_.variable < depth_.extent},
        registers_(make_tensor("fragments", DType::Int32, {count * deep_})) {
    for (const Expr& guard : cells.nest.guards) {
      if (!uses(guard, other.variable)) guards_.push_back(guard);
    }
    guards_.insert(guards_.end(), term.guards.begin(), term.guards.end());
    if (element->kind != Kind::Load || !is_among(element->tensor, term.copies)) return;
    is_across_ = lies_along(own);
    is_by_matrices_ = term.guards.empty() && is_inside() &&
                      (lies_along(depth_) || (is_across_ && per_chunk_ == cell));
  }

  const Tensor& registers() const { return registers_; }
  bool is_by_matrices() const { return is_by_matrices_; }

  /// Has a lane read two neighbours at once where `ldmatrix` would give it two that lie apart.
  void read_by_pairs() { is_by_pairs_ = std::exchange(is_by_matrices_, false); }

  /// The registers for the instruction number `tile` along its rows.
  Expr address(const Expr& tile) const { return address_of(registers_, {tile * stacked_ * deep_}); }

  /// For one step of the multiplier. Where it `interleaves`, a lane's two cells hold neighbours.
  Stmt load(const Expr& step, bool interleaves) const {
    const Stmt loads = is_by_matrices_ ? load_matrices(step) : gather(step, interleaves);
    if (element_.dtype() != DType::Float32) return loads;
    return block({loads, unrolled("cell", count_ * deep_, [&](const Expr& place) {
                    return store(registers_, {place},
                                 call(DType::Int32, "round_to_tf32", {registers_(place)}));
                  })});
  }

  /// Puts the rows that are read at once into different banks.
  void choose_swizzle(bool interleaves, std::map<std::uint64_t, Swizzle>& swizzles) const {
    if (!is_by_matrices_ && !is_by_pairs_ && !is_across_) return;
    const std::int64_t chunks = *as_integer(element_->tensor.shape().back()) / per_chunk_;
    if (is_by_matrices_ || is_by_pairs_) {
      const std::int64_t stride = is_by_pairs_ ? std::gcd(chunks, 2) : 1;
      const std::int64_t span = std::gcd(chunks, cell);
      swizzles[element_->tensor->id] = {cell / span, span / stride, stride};
      return;
    }
    // The lanes of a row read four rows of the array, of which some may differ in their banks
    // anyway.
    const std::int64_t apart = interleaves ? 2 : per_chunk_ / row_lanes;
    const std::int64_t differing = cell / std::gcd(apart * chunks, cell);
    const Swizzle swizzle{apart * differing, row_lanes / differing, ceil_div(cell, per_chunk_)};
    if (swizzle.count > 0 && chunks % (swizzle.count * swizzle.stride) == 0)
      swizzles.try_emplace(element_->tensor->id, swizzle);
  }

 private:
  /// Whether the array's last axis runs along `axis` alone, in whole chunks.
  bool lies_along(const Axis& axis) const {
    const auto shape = as_integers(element_->tensor.shape());
    if (!shape || shape->size() < 2 || shape->back() % per_chunk_ != 0) return false;
    Simplifier simplifier(cells_.nest.facts);
    const Expr start = simplifier(element_->args.back() - axis.variable);
    const auto moves = [&](const Expr& index) { return uses(simplifier(index), axis.variable); };
    return std::ranges::all_of(element_->args, is_index) && !uses(start, own_.variable) &&
           !uses(start, depth_.variable) && simplifier.can_prove(start % per_chunk_ == 0) &&
           std::none_of(element_->args.begin(), element_->args.end() - 1, moves);
  }

  /// Whether whole cells can be read. What lies beyond the rows reaches no sum that is kept.
  bool is_inside() const {
    Simplifier simplifier = Simplifier(cells_.nest.facts)
                                .inside_loop(own_.variable, count_ * cell)
                                .inside_loop(depth_.variable, depth_.extent);
    Expr holds = depth_.extent % cells_.nest.multiplier.k == 0;
    for (std::size_t axis = 0; axis < element_->args.size(); ++axis) {
      const Expr& index = element_->args[axis];
      holds = holds & (index >= 0) & (index < element_->tensor.shape()[axis]);
    }
    return simplifier.can_prove(holds);
  }

  /// The first row of the cell in a register, and which of a step's cells it is along the depth.
  std::pair<Expr, Expr> cell_at(const Expr& place) const {
    const Expr tile = place / (stacked_ * deep_);
    return {(tile * stacked_ + place % stacked_) * cell, place / stacked_ % deep_};
  }

  Expr at(const Expr& expr, const Expr& row, const Expr& step, const Expr& k) const {
    return substitute(
        expr, {{own_.variable, row}, {depth_.variable, step * cells_.nest.multiplier.k + k}});
  }

  /// An instruction loads up to four cells. Each eight lanes point at the rows of one of them.
  Stmt load_matrices(const Expr& step) const {
    std::vector<Stmt> loads;
    for (std::int64_t first = 0, count = 4; first < count_ * deep_; first += count) {
      while (first + count > count_ * deep_) count /= 2;
      const auto [row, layer] = cell_at(first + cells_.lane / cell % count);
      const Expr line = cells_.lane % cell;
      const Expr start = is_across_ ? at(element_, row, step, layer * per_chunk_ + line)
                                    : at(element_, row + line, step, layer * per_chunk_);
      loads.push_back(evaluate(
          call(DType::Int32, fmt::format("load_x{}{}", count, is_across_ ? "_trans" : ""),
               {address_of(registers_, {first}), address_of(start->tensor, start->args)})));
    }
    return block(loads);
  }

  Stmt gather(const Expr& step, bool interleaves) const {
    const Expr element = under_guards(guards_, with_fast_power(element_));
    const auto parts = static_cast<int>(per_chunk_ / row_lanes);
    const Expr member = cells_.lane % row_lanes;
    return unrolled("cell", count_ * deep_, [&](const Expr& place) {
      const std::pair<Expr, Expr> where = cell_at(place);
      const Expr k =
          interleaves ? member * 2 + where.second : where.second * per_chunk_ + member * parts;
      const Expr word = make_word(element.dtype(), parts, [&](int part) {
        return at(element, where.first + cells_.lane / row_lanes, step, k + part);
      });
      return store(registers_, {place}, bitcast(DType::Int32, word));
    });
  }

  const Cells& cells_;
  const Axis &own_, &depth_;
  Expr element_;
  std::int64_t count_, stacked_;   ///< The cells along its rows, of the nest and of an instruction.
  std::int64_t per_chunk_, deep_;  ///< The elements of a cell's row, and the cells of a step.
  std::vector<Expr> guards_;
  Tensor registers_;
  bool is_across_ = false;  ///< Whether it is an array whose last axis is not the depth.
  bool is_by_matrices_ = false, is_by_pairs_ = false;
};

/// A running softmax's part of a nest. It raises each row's peak to the nest's highest score, so
/// the sums so far need one rescaling, and the powers of the scores are the data of a product.
///
/// All columns of a row have the same peak. A lane reads only that of its first, and so the others
/// take no registers.
class Softmax {
 public:
  Softmax(const Cells& cells, const MatrixTerm& term)
      : cells_(cells),
        nest_(cells.nest),
        term_(term),
        slots_(cells.count(nest_.depth, nest_.multiplier.k) * cell / row_lanes),
        scores_(make_tensor("scores", DType::Float32, {cells.rows, slots_})),
        peaks_(make_tensor("peaks", DType::Float32, {cells.rows})),
        scales_(make_tensor("scales", DType::Float32, {cells.rows})) {}

  // These three are of the element at the nest's variables.

  /// The select rounds a score that is a product. Fused with the subtraction, a large one would
  /// miss its own peak by enough to overflow.
  Expr power() const {
    const Expr& k = nest_.depth.variable;
    const Expr score = scores_(own_row(), k / cell * 2 + k % 2);
    const Expr peak = peaks_(own_row());
    return cast(nest_.multiplier.data, exp(select(peak < score, peak, score) - peak));
  }
  Expr rescaled_sum() const { return te::sum_of(term_.total) * scales_(own_row()); }
  Expr pair(const Expr& sum) const { return te::with_peak(peaks_(own_row()), sum); }

  Stmt before(const Stmt& product) const {
    const Stmt rows = unrolled("row", cells_.rows, [&](const Expr& row) {
      return substitute(raise_peak(row),
                        {{nest_.rows.variable, row * cell + cells_.lane / row_lanes},
                         {nest_.columns.variable, cells_.lane % row_lanes * 2}});
    });
    return allocate(scores_, allocate(peaks_, allocate(scales_, block({rows, product}))));
  }

 private:
  Expr own_row() const { return nest_.rows.variable / cell; }

  Expr score() const {
    std::vector<Expr> guards{nest_.rows.variable < nest_.rows.extent,
                             nest_.depth.variable < nest_.depth.extent};
    for (const auto* more : {&nest_.guards, &term_.guards})
      guards.insert(guards.end(), more->begin(), more->end());
    return where_all(guards, term_.data);
  }

  static Expr where_all(const std::vector<Expr>& guards, Expr value) {
    for (const Expr& guard : guards | std::views::reverse)
      value = select(guard, value, lowest(DType::Float32));
    return value;
  }

  Stmt raise_peak(const Expr& row) const {
    // A NaN need not be passed on, since it spoils its own power.
    const auto raise = [&](const Expr& to) {
      return store(peaks_, {row}, select(peaks_(row) < to, to, peaks_(row)));
    };
    const Expr old = where_all(cells_.guards(), te::peak_of(term_.total));
    std::vector<Stmt> statements{store(peaks_, {row}, old)};
    statements.push_back(unrolled("slot", slots_, [&](const Expr& slot) {
      const Expr k = slot / 2 * cell + cells_.lane % row_lanes * 2 + slot % 2;
      return block({store(scores_, {row, slot}, substitute(score(), {{nest_.depth.variable, k}})),
                    raise(scores_(row, slot))});
    }));
    for (std::int64_t distance = 1; distance < row_lanes; distance *= 2) {
      const Expr other = variable("other", DType::Float32);
      const Expr shuffled =
          call(DType::Float32, "shuffle_xor", {peaks_(row), distance, warp_lanes});
      statements.push_back(let(other, shuffled, raise(other)));
    }
    statements.push_back(store(scales_, {row}, with_fast_power(exp(old - peaks_(row)))));
    return block(statements);
  }

  const Cells& cells_;
  const MatrixNest& nest_;
  const MatrixTerm& term_;
  std::int64_t slots_;  ///< A lane's scores of one row, which lie as sums do.
  Tensor scores_, peaks_, scales_;
};

bool is_softmax(const MatrixTerm& term) { return term.total.dtype() == DType::UInt64; }

/// Whether each guard is one of the rows, of the columns or of the depth, so that zeros in the
/// factors can stand for it. A softmax needs the first columns, for their peaks.
bool has_separate_guards(const MatrixNest& nest, const MatrixTerm& term) {
  const auto count_axes = [&](const Expr& guard) {
    return std::ranges::count_if(std::array{nest.rows, nest.columns},
                                 [&](const Axis& axis) { return uses(guard, axis.variable); });
  };
  const auto is_separate = [&](const Expr& guard) {
    return is_softmax(term) ? !uses(guard, nest.columns.variable) : count_axes(guard) < 2;
  };
  return std::ranges::all_of(nest.guards, is_separate) &&
         std::ranges::all_of(term.guards, [&](const Expr& e) { return count_axes(e) == 0; });
}

}  // namespace

std::string function_name(const Multiplier& multiplier) {
  std::string name(multiplier.name);
  std::ranges::replace(name, '.', '_');
  return name;
}

bool DeviceInstructions::takes(const Multiplier& multiplier) const { return multiplier.by_warp; }

Stmt DeviceInstructions::for_each(const MatrixNest& nest, const Stmt& stmt) const {
  const Cells cells(nest);
  return cells.in_warp(cells.each([&](const Expr&) { return under_guards(cells.guards(), stmt); }));
}

Stmt DeviceInstructions::multiply(const MatrixNest& nest, const MatrixTerm& term) {
  const Multiplier& multiplier = nest.multiplier;
  const auto set_total = [&](const Expr& sum) {
    return store(term.total->tensor, term.total->args, sum);
  };
  if (multiplier.form_on(target_) == nullptr || !has_separate_guards(nest, term)) {
    const Expr data = cast(multiplier.sum, term.data);
    const Expr weights = cast(multiplier.sum, term.weights);
    const Expr sum = is_softmax(term) ? te::join_pairs(term.total, te::with_peak(data, weights))
                                      : term.total + data * weights;
    return for_each(nest, for_loop(nest.depth.variable, nest.depth.extent,
                                   under_guards(term.guards, set_total(sum))));
  }

  const Cells cells(nest);
  const std::int64_t stacked = multiplier.m / cell;
  std::optional<Softmax> softmax;
  if (is_softmax(term)) softmax.emplace(cells, term);
  const Factor data(cells, term, softmax ? softmax->power() : term.data, nest.rows, nest.columns,
                    cells.rows, stacked);
  Factor weights(cells, term, term.weights, nest.columns, nest.rows, cells.columns, 1);
  if (softmax && multiplier.data == DType::Float32) weights.read_by_pairs();
  // The order of the depth is free. In this one, a lane's sums are its data for the next product.
  const bool interleaves =
      multiplier.data == DType::Float32 && !data.is_by_matrices() && !weights.is_by_matrices();
  data.choose_swizzle(interleaves, swizzles_);
  weights.choose_swizzle(interleaves, swizzles_);

  const Tensor sums = make_tensor("totals", multiplier.sum, {2 * cells.rows * cells.columns});
  const Stmt products = unrolled("row", cells.rows / stacked, [&](const Expr& row) {
    return unrolled("column", cells.columns, [&](const Expr& column) {
      const Expr first = (row * cells.columns + column) * stacked * 2;
      return evaluate(
          call(DType::Int32, function_name(multiplier),
               {address_of(sums, {first}), data.address(row), weights.address(column)}));
    });
  });
  const Expr step = size_variable("step");
  const Stmt body =
      block({data.load(step, interleaves), weights.load(step, interleaves), products});
  const Expr steps = ceil_div(nest.depth.extent, multiplier.k);
  const bool is_short =
      nest.facts.upper_bound(steps).value_or(Range::unbounded) <= max_unrolled_steps;
  const Expr start = softmax ? softmax->rescaled_sum() : term.total;
  const Stmt all = block({
      cells.each([&](const Expr& place) {
        return store(sums, {place}, under_guards(cells.guards(), start));
      }),
      for_loop(step, steps, allocate(data.registers(), allocate(weights.registers(), body)),
               is_short ? LoopKind::Unrolled : LoopKind::Serial),
      cells.each([&](const Expr& place) {
        const Expr sum = sums(place);
        return under_guards(cells.guards(), set_total(softmax ? softmax->pair(sum) : sum));
      }),
  });
  return cells.in_warp(allocate(sums, softmax ? softmax->before(all) : all));
}

}  // namespace tw::gpu
