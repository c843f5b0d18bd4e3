#include "te/guard.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/index_check.h"
#include "ir/interval.h"
#include "ir/simplifier.h"
#include "support/text.h"
#include "te/independence.h"
#include "tilewright/error.h"

namespace tw::te {
namespace {

/// Selects that share their sides have exponentially many paths. Beyond this many, their
/// conditions are no longer used.
constexpr int max_paths = 2000;

/// The facts at one point of a definition.
struct Place {
  Simplifier simplifier;
  bool is_certain = false;  ///< Whether every point of the axes gets there.
  ExprMap<Expr> done;

  Place where(const Expr& condition, bool holds = true) const {
    return {simplifier.assuming(condition, holds), is_certain && is_constant(condition, holds)};
  }
};

/// What remains to be checked for an index to lie in [0, size).
Expr open_condition(const Expr& index, const Expr& size, Simplifier& simplifier) {
  // The simplifier leaves data alone, but the range of a narrow type is certain.
  const bool is_narrow = index->kind == Kind::Cast && index->reads_memory;
  const Range range = is_narrow ? simplifier.facts().range(index) : Range{};
  const Expr from_start = range.min >= 0 ? Expr(true) : simplifier(index >= 0);
  const Expr before_end = as_integer(size) > range.max ? Expr(true) : simplifier(index < size);
  return from_start & before_end;
}

class Guard {
 public:
  Guard(const Tensor& stage, std::vector<Precondition>& preconditions)
      : name_(quote(stage.name())),
        axes_(all_axes(*stage->definition)),
        preconditions_(preconditions) {}

  Expr expression(const Expr& expr, Place& place) {
    if (!is_doubtful(expr)) return expr;
    if (const auto found = place.done.find(expr); found != place.done.end()) return found->second;
    return place.done[expr] = rewrite(expr, place);
  }

  Stmt statement(const Stmt& stmt, Place& place) {
    StmtNode node = *map_children(stmt, [&](const Expr& e) { return expression(e, place); }, {});
    for (std::size_t i = 0; i < node.body.size(); ++i) {
      Place inner =
          node.kind == StmtKind::If ? place.where(node.value, i == 0) : Place{place.simplifier};
      if (node.kind == StmtKind::For) {
        inner.simplifier = inner.simplifier.inside_loop(node.variable, node.value);
      } else if (node.kind == StmtKind::Let && is_index(node.value)) {
        inner = inner.where(node.variable == node.value);
      }
      node.body[i] = statement(node.body[i], inner);
    }
    Stmt result = make_stmt(node);
    if (node.kind != StmtKind::Store) return result;
    return if_then(checked(true, node.tensor, node.indices, "writes", place), result);
  }

 private:
  bool is_doubtful(const Expr& expr) {
    if (!expr->reads_memory) return false;
    if (const auto found = doubtful_.find(expr); found != doubtful_.end()) return found->second;
    bool result = std::ranges::any_of(expr->args, [&](const Expr& e) { return is_doubtful(e); });
    for (int axis = 0; expr->kind == Kind::Load && axis < expr->tensor.rank() && !result; ++axis) {
      result = !is_constant(
          open_condition(expr->args[axis], expr->tensor.shape()[axis], anywhere_.simplifier), 1);
    }
    return doubtful_[expr] = result;
  }

  Expr rewrite(const Expr& expr, Place& place) {
    if (expr->kind == Kind::Select) {
      const Expr condition = expression(expr->args[0], place);
      const auto side = [&](const Expr& value, bool holds) {
        if (!is_doubtful(value) || ++paths_ > max_paths) return expression(value, anywhere_);
        Place inner = place.where(expr->args[0], holds);
        return expression(value, inner);
      };
      const Expr if_true = side(expr->args[1], true);
      return select(condition, if_true, side(expr->args[2], false));
    }
    Expr result = map_children(expr, [&](const Expr& arg) { return expression(arg, place); });
    if (expr->kind != Kind::Load) return result;
    return checked(result, result->tensor, result->args, "reads", place);
  }

  std::string complaint(std::string_view verb, const Tensor& tensor) const {
    return fmt::format("{} {} {} at an index that is out of bounds", name_, verb,
                       quote(tensor.name()));
  }

  /// `value`, under the condition that this access has to check for itself.
  Expr checked(const Expr& value, const Tensor& tensor, const Indices& indices,
               std::string_view verb, Place& place) {
    Expr inside = true;
    Expr wrong_index = 0;
    Expr its_size = 0;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const Expr& size = tensor.shape()[axis];
      const Expr open = open_condition(indices[axis], size, place.simplifier);
      if (is_constant(open, 1)) continue;
      const Interval range = place.is_certain ? exact_range(indices[axis]) : Interval{};
      if (!range.is_bounded()) {
        wrong_index = select(inside, cast(DType::Int64, indices[axis]), wrong_index);
        its_size = select(inside, size, its_size);
        inside = inside & open;
        continue;
      }
      Expr holds = (range.min >= 0) & (range.max < size);
      for (const Expr& own : axes_) holds = holds | (own->extent <= 0);
      preconditions_.push_back(
          {holds,
           fmt::format("{} {} {} out of bounds: the index on axis {} runs from {{}} to {{}}, but "
                       "the size is {{}}",
                       name_, verb, quote(tensor.name()), axis),
           {range.min, range.max, size}});
    }
    return require_index(inside, value, wrong_index, its_size, complaint(verb, tensor));
  }

  /// Both ends are reached if an index is linear in the axes.
  Interval exact_range(const Expr& index) const {
    if (!is_index(index)) return {};
    ExprMap<Interval> intervals;
    for (const Expr& axis : axes_) {
      const auto stride = linear_stride(index, axis);
      const auto step = stride ? as_integer(*stride) : std::nullopt;
      if (!step || step > (1L << 30) || step < -(1L << 30)) return {};
      intervals[axis] = {0, axis->extent - 1};
    }
    return bounds_of(Polynomial(index).to_expr(), intervals);
  }

  std::string name_;
  Indices axes_;
  std::vector<Precondition>& preconditions_;
  Place anywhere_;
  ExprMap<bool> doubtful_;
  int paths_ = 0;
};

void expect_own_axes(const Tensor& stage) {
  const Indices axes = all_axes(*stage->definition);
  std::vector<Stmt> parts{as_statement(*stage->definition)};
  for (const Expr& axis : axes) parts.push_back(tw::evaluate(axis->extent));
  for (const Expr& variable : free_names(block(parts)).variables) {
    if (!variable->extent.defined() || is_among(variable, axes)) continue;
    throw InvalidModel(fmt::format("{} uses the axis {} outside of any reduction over it",
                                   quote(stage.name()), quote(variable->name)));
  }
}

void require_shape(const std::string& name, const Shape& shape,
                   std::vector<Precondition>& preconditions) {
  Expr elements = constant(DType::Float64, 1.0);
  for (const Expr& size : shape) {
    const auto is_axis = [](const Expr& variable) { return variable->extent.defined(); };
    if (size->reads_memory ||
        std::ranges::any_of(free_names(tw::evaluate(size)).variables, is_axis)) {
      throw InvalidModel(fmt::format("the size {} of {} depends on data or on an axis",
                                     to_string(size), quote(name)));
    }
    preconditions.push_back({size >= 0, quote(name) + " has the negative size {}", {size}});
    elements = elements * cast(DType::Float64, max(size, 1));
  }
  preconditions.push_back({elements <= 0x1p47, quote(name) + " is too large to allocate"});
}

}  // namespace

Definition guard_indices(const Tensor& stage, std::vector<Precondition>& preconditions) {
  expect_own_axes(stage);
  Definition definition = *stage->definition;
  for (const Tensor& result : results_of(stage)) {
    require_shape(result.name(), result.shape(), preconditions);
  }
  Guard guard(stage, preconditions);
  Place everywhere{Simplifier(), true};
  Place somewhere;
  if (definition.body) {
    Shape extents;
    for (const Expr& axis : definition.axes) extents.push_back(axis->extent);
    require_shape(stage.name(), extents, preconditions);
    expect_independent_runs(stage);
    definition.body = guard.statement(definition.body, somewhere);
    return definition;
  }
  if (auto& reduction = definition.reduction) {
    reduction->identity = guard.expression(reduction->identity, somewhere);
    reduction->combine = guard.expression(reduction->combine, somewhere);
    Place chosen = everywhere.where(reduction->where);
    reduction->where = guard.expression(reduction->where, everywhere);
    definition.value = guard.expression(definition.value, chosen);
    return definition;
  }
  definition.value = guard.expression(definition.value, everywhere);
  return definition;
}

}  // namespace tw::te
