#pragma once

#include <algorithm>
#include <vector>

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "schedule/state.h"
#include "strategy/accesses.h"
#include "strategy/estimate.h"
#include "target/target.h"

namespace tw::cpu {

/// How a stage steps through memory.
class Accesses {
 public:
  Accesses(const Schedule& s, const Tensor& stage)
      : definition_(definition_of(s, stage)), axes_(all_axes(definition_)) {
    if (definition_.body) return;
    int widest = size_of(stage.dtype());
    const auto note = [&](const Expr& node) {
      if (node->kind != Kind::Load) return node;
      offsets_.push_back(simplify(element_offset(node->tensor, node->args)));
      if (node.dtype() != DType::Int64) widest = std::max(widest, size_of(node.dtype()));
      return elements_.emplace_back(variable("element", node.dtype()));
    };
    const Definition rest =
        map_exprs(definition_, [&](const Expr& e) { return transform(simplify(e), note); });
    formula_ = free_names(te::as_statement(rest)).variables;
    stored_at_ = simplify(element_offset(stage, definition_.axes));
    element_bytes_ = is_half(stage.dtype()) ? std::max(widest, 4) : widest;
  }

  const Definition& definition() const { return definition_; }
  const std::vector<Expr>& offsets() const { return offsets_; }
  const Expr& stored_at() const { return stored_at_; }
  int rank() const { return static_cast<int>(definition_.axes.size()); }
  int count() const { return static_cast<int>(axes_.size()); }
  const Expr& extent(int axis) const { return axes_[axis]->extent; }
  std::int64_t lanes(const Target& target) const { return target.vector_bytes() / element_bytes_; }

  /// The last of the axes in [begin, end) that has more than one point, or `none`.
  int last_axis(int begin, int end) const {
    while (end > begin && is_constant(extent(end - 1), 1)) --end;
    return end > begin ? end - 1 : none;
  }

  /// The first axis, from `begin` on, that runs through memory together with all up to `last`.
  int first_merged(int begin, int last) const {
    int first = last;
    for (int next = last_axis(begin, first); next != none && merges(next, first);
         next = last_axis(begin, first)) {
      first = next;
    }
    return first;
  }

  /// Whether lanes are better spent on the reduction than on neighbouring results.
  bool reduces_along_memory() const {
    const int inner = last_axis(rank(), count());
    if (inner == none || !is_contiguous(inner)) return false;
    const int outer = last_axis(0, rank());
    const std::int64_t run = typical(points(first_merged(rank(), inner), inner));
    return outer == none || (!is_contiguous(outer) && run >= 8) || (run >= 16 && is_rowwise(outer));
  }

  /// Whether data chooses a row that some load then reads along the axis.
  bool reads_chosen_rows(int axis) const {
    return std::ranges::any_of(offsets_, [&](const Expr& offset) {
      return is_constant(linear_stride(offset, axes_[axis]).value_or(0), 1) && !is_placed(offset);
    });
  }

  /// The axis along which a load steps through memory, if it jumps `least` or more along `last`.
  int transposed_axis(int last, std::int64_t least) const {
    for (const Expr& offset : offsets_) {
      const auto stride = [&](int axis) { return linear_stride(offset, axes_[axis]).value_or(0); };
      if (!is_placed(offset) || typical(stride(last)) < least) continue;
      for (int axis = last_axis(0, last); axis != none; axis = last_axis(0, axis)) {
        if (is_constant(stride(axis), 1)) return axis;
      }
    }
    return none;
  }

  Expr points(int first, int last) const {
    Expr total = 1;
    for (int axis = first; axis <= last; ++axis) total = total * extent(axis);
    return simplify(total);
  }

  double operations(const Target& target) const {
    return count_points(definition_) *
           static_cast<double>(count_operations(definition_.value) + 1) /
           static_cast<double>(lanes(target));
  }

 private:
  /// Whether sizes alone decide an offset. A load within one has become a variable by then.
  bool is_placed(const Expr& offset) const {
    return std::ranges::none_of(elements_, [&](const Expr& value) { return uses(offset, value); });
  }

  /// Whether some load steps along the axis one element at a time.
  bool is_contiguous(int axis) const {
    return std::ranges::any_of(offsets_, [&](const Expr& offset) {
      return is_constant(linear_stride(offset, axes_[axis]).value_or(0), 1);
    });
  }

  /// Whether some load takes larger steps along the axis.
  bool is_rowwise(int axis) const {
    return std::ranges::any_of(offsets_, [&](const Expr& offset) {
      return as_integer(linear_stride(offset, axes_[axis]).value_or(0)).value_or(2) > 1;
    });
  }

  bool merges(int outer, int inner) const {
    const auto is_either = [&](const Expr& v) {
      return same(v, axes_[outer]) || same(v, axes_[inner]);
    };
    const auto continues = [&](const Expr& offset) {
      const auto large = linear_stride(offset, axes_[outer]);
      const auto small = linear_stride(offset, axes_[inner]);
      return large && small && is_constant(simplify(*large - *small * extent(inner)), 0);
    };
    return std::ranges::none_of(formula_, is_either) && continues(stored_at_) &&
           std::ranges::all_of(offsets_, continues);
  }

  Definition definition_;
  Indices axes_;
  std::vector<Expr> offsets_, elements_;  ///< Of each load.
  Expr stored_at_;
  std::vector<Expr> formula_;  ///< The variables that appear outside of indices.
  int element_bytes_ = 4;
};

/// Joins the loops from `first` to `last`, both included.
inline Loop fuse_range(Schedule& s, const std::vector<Loop>& loops, int first, int last) {
  return s.fuse({loops.begin() + first, loops.begin() + last + 1});
}

}  // namespace tw::cpu
