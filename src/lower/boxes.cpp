#include "lower/boxes.h"

#include <algorithm>
#include <ranges>

#include "ir/simplifier.h"
#include "ir/simplify.h"
#include "lower/checks.h"

namespace tw {
namespace {

Definition prepare(Definition definition) {
  if (definition.body) return definition;
  definition.value = without_needless_checks(definition.value, all_axes(definition));
  Simplifier simplifier;
  const auto mark = [&](const Expr& node) {
    if (node->kind != Kind::Load) return node;
    for (int axis = 0; axis < node->tensor.rank(); ++axis) {
      const Expr& index = node->args[axis];
      if (!simplifier.can_prove((index >= 0) & (index < node->tensor.shape()[axis]))) return node;
    }
    ExprNode marked = *node.operator->();
    marked.in_bounds = true;
    return make_expr(std::move(marked));
  };
  return map_exprs(definition, [&](const Expr& expr) { return transform(simplifier(expr), mark); });
}

/// The variables that an imperative body binds itself may be anything.
ExprMap<Interval> variable_intervals(const Definition& definition, const Box& box) {
  ExprMap<Interval> intervals;
  const Indices axes = all_axes(definition);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) intervals[axes[axis]] = box[axis];
  visit(te::as_statement(definition), [&](const Stmt& stmt) {
    if (stmt->variable.defined()) intervals[stmt->variable] = {};
  });
  return intervals;
}

/// The indices that `index` takes within `here`, inside [0, size). They are cut to that range only
/// if they can leave it somewhere, which keeps the bounds of ordinary tiles simple.
Interval index_interval(const Expr& index, const Expr& size, const ExprMap<Interval>& here,
                        const ExprMap<Interval>& anywhere) {
  auto [low, high] = bounds_of(index, here);
  const Interval limit = bounds_of(index, anywhere);
  if (!low.defined()) {
    low = 0;
  } else if (!limit.min.defined() || !can_prove(limit.min >= 0)) {
    low = max(low, 0);
  }
  if (!high.defined()) {
    high = size - 1;
  } else if (!limit.max.defined() || !can_prove(limit.max < size)) {
    high = min(high, size - 1);
  }
  return {low, high};
}

/// Leaves out each clamped index that another certainly lies beyond: below it for `Min`, and above
/// it for `Max`. A window's bounds then come from its two ends, and not from every tap.
Indices outermost(const Indices& indices, Kind side) {
  const auto is_clamped = [](const Expr& i) {
    return i->kind == Kind::Min || i->kind == Kind::Max;
  };
  if (std::ranges::none_of(indices, is_clamped)) return indices;
  Simplifier simplifier;
  const auto covers = [&](const Expr& a, const Expr& b) {
    return simplifier.can_prove(side == Kind::Min ? a <= b : b <= a);
  };
  Indices kept;
  for (const Expr& index : indices) {
    if (!kept.empty() && covers(kept.back(), index)) continue;
    while (!kept.empty() && covers(index, kept.back())) kept.pop_back();
    kept.push_back(index);
  }
  return kept;
}

}  // namespace

Box whole_box(const Shape& shape) {
  Box box;
  for (const Expr& size : shape) box.push_back({integer(DType::Int64, 0), size - 1});
  return box;
}

Boxes::Boxes(const ScheduleState& state) : state_(state) {
  for (const TensorId id : state.order) definitions_[id] = prepare(*state.stages[id].definition);
}

Box Boxes::with_reduction(TensorId stage, Box box) const {
  for (const Expr& axis : all_axes(definition(stage)) | std::views::drop(box.size())) {
    box.push_back({integer(DType::Int64, 0), axis->extent - 1});
  }
  return box;
}

Box Boxes::reads(TensorId id, const std::map<TensorId, Box>& consumers) const {
  const Tensor& tensor = state_.stages[id].tensor;
  Box read(tensor.rank());
  const auto widen = [](Expr& end, Kind side, const Expr& other) {
    end = simplify(end.defined() ? binary(side, end, other) : other);
  };
  for (const TensorId consumer : state_.consumers(id)) {
    const auto box = consumers.find(consumer);
    if (box == consumers.end()) continue;
    const Definition& reader = definition(consumer);
    const auto here = variable_intervals(reader, with_reduction(consumer, box->second));
    const auto anywhere = variable_intervals(reader, with_reduction(consumer, {}));
    std::vector<ExprMap<bool>> seen(tensor.rank());
    std::vector<Indices> indices(tensor.rank());
    visit_exprs(te::as_statement(reader), [&](const Expr& node) {
      if (node->kind != Kind::Load || !same(node->tensor, tensor)) return;
      for (int axis = 0; axis < tensor.rank(); ++axis) {
        if (seen[axis].emplace(node->args[axis], true).second)
          indices[axis].push_back(node->args[axis]);
      }
    });
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const Indices lowest = outermost(indices[axis], Kind::Min);
      const Indices highest = outermost(indices[axis], Kind::Max);
      for (const Expr& index : indices[axis]) {
        const auto [low, high] = index_interval(index, tensor.shape()[axis], here, anywhere);
        if (is_among(index, lowest)) widen(read[axis].min, Kind::Min, low);
        if (is_among(index, highest)) widen(read[axis].max, Kind::Max, high);
      }
    }
  }
  for (Interval& interval : read) {
    if (!interval.is_bounded()) interval = {0, -1};
  }
  return read;
}

std::map<TensorId, Box> Boxes::inside(IterId loop, const Box& box) const {
  std::map<TensorId, Box> boxes{{state_.iters[loop].stage, box}};
  for (const TensorId id : state_.order | std::views::reverse) {
    const std::vector<IterId> around = state_.loops_around(id);
    if (std::ranges::find(around, loop) != around.end()) boxes[id] = reads(id, boxes);
  }
  for (const PrefetchHint& hint : state_.prefetches) {
    if (hint.ahead == loop && !state_.is_output(hint.tensor))
      boxes[hint.tensor] = reads(hint.tensor, boxes);
  }
  return boxes;
}

}  // namespace tw
