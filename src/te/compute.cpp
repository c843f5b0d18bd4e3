#include <algorithm>
#include <array>
#include <cmath>

#include "ir/interval.h"
#include "ir/simplify.h"
#include "support/check.h"
#include "support/text.h"
#include "te/definition.h"
#include "te/search.h"

namespace tw::te {
namespace {

// The operands of a `Reduce` node; its axes follow them.
enum Operand : std::uint8_t { Value, Identity, Where, Left, Right, Combine, FirstAxis };

Definition reduction_definition(const Expr& node, Indices axes) {
  const std::vector<Expr>& args = node->args;
  return {.axes = std::move(axes),
          .value = args[Value],
          .reduction = Reduction{.axes = {args.begin() + FirstAxis, args.end()},
                                 .identity = args[Identity],
                                 .left = args[Left],
                                 .right = args[Right],
                                 .combine = args[Combine],
                                 .where = args[Where]}};
}

/// The same reduction over a new axis in place of one that is in use around it.
Expr rebound(const Expr& reduction, const Expr& axis) {
  return substitute(reduction, {{axis, axis_variable(axis->name, axis->extent)}});
}

/// Gives each reduction within an element a stage of its own.
class ReductionHoister {
 public:
  ReductionHoister(Indices axes, std::string name)
      : scope_(std::move(axes)), name_(std::move(name) + "_reduce") {}

  /// The reduction itself stays; only those inside it become stages.
  Expr inside(Expr reduction, const Expr& guard) {
    for (const Expr& axis : scope_) {
      if (is_among(axis, std::span(reduction->args).subspan(FirstAxis))) {
        reduction = rebound(reduction, axis);
      }
    }
    const std::size_t outer = scope_.size();
    scope_.insert(scope_.end(), reduction->args.begin() + FirstAxis, reduction->args.end());
    ExprMap<Expr> done;
    std::vector<Expr> args = reduction->args;
    args[Where] = hoist(args[Where], guard, done);
    args[Value] = hoist(args[Value], conjoin(guard, args[Where]), done);
    scope_.resize(outer);
    return with_args(reduction, args);
  }

  /// `guard` holds wherever `expr` is evaluated. A stage inherits it, since it may guard an index.
  Expr hoist(const Expr& expr, const Expr& guard, ExprMap<Expr>& done) {
    if (!has_reduction(expr)) return expr;
    if (const auto found = done.find(expr); found != done.end()) return found->second;
    if (expr->kind == Kind::Reduce) return done[expr] = make_stage(inside(expr, guard), guard);
    if (expr->kind != Kind::Select) {
      return done[expr] =
                 map_children(expr, [&](const Expr& arg) { return hoist(arg, guard, done); });
    }
    const Expr condition = hoist(expr->args[0], guard, done);
    ExprMap<Expr> if_true = done;
    ExprMap<Expr> if_false = done;
    return done[expr] = select(condition, hoist(expr->args[1], conjoin(guard, condition), if_true),
                               hoist(expr->args[2], conjoin(guard, !condition), if_false));
  }

 private:
  bool has_reduction(const Expr& expr) {
    if (const auto found = has_reduction_.find(expr); found != has_reduction_.end()) {
      return found->second;
    }
    return has_reduction_[expr] =
               expr->kind == Kind::Reduce ||
               std::ranges::any_of(expr->args, [&](const Expr& arg) { return has_reduction(arg); });
  }

  Expr make_stage(const Expr& reduction, const Expr& guard) {
    std::vector<Expr> args = reduction->args;
    args[Where] = conjoin(guard, args[Where]);
    const Expr guarded = with_args(reduction, args);
    Indices used;
    Indices axes;
    for (const Expr& axis : scope_) {
      if (!uses(guarded, axis)) continue;
      used.push_back(axis);
      Indices& known = axes_by_extent_[axis->extent];
      if (known.size() <= axes.size()) known.resize(axes.size() + 1);
      Expr& own = known[axes.size()];
      if (!own.defined()) own = axis_variable(axis->name, axis->extent);
      axes.push_back(own);
    }
    const Expr general = substitute(guarded, used, axes);
    Tensor& stage = stages_[general];
    if (!stage.defined()) stage = define(reduction_definition(general, axes), name_);
    return stage(used);
  }

  // A reduction that appears twice, under different axes, is one stage.
  ExprMap<Indices> axes_by_extent_;
  ExprMap<Tensor> stages_;

  Indices scope_;
  std::string name_;
  ExprMap<bool> has_reduction_;
};

/// The largest value of `extent`, whatever the axes in it are.
Expr largest(const Expr& extent) {
  ExprMap<Interval> axes;
  visit(extent, [&](const Expr& node) {
    if (node->extent.defined()) axes[node] = {0, largest(node->extent) - 1};
  });
  const Expr bound = bounds_of(extent, axes).max;
  if (!bound.defined()) {
    throw Unsupported("the extent " + to_string(extent) +
                      " of a reduction has no bound; give it a fixed one, and a `where`");
  }
  return axes.empty() && !extent->reads_memory ? extent : simplify(max(bound, 0));
}

/// An axis whose extent varies runs over its largest, and skips the rest.
void widen_axis(std::vector<Expr>& args, std::size_t position) {
  const Expr axis = args[position];
  const Expr bound = largest(axis->extent);
  if (same(bound, axis->extent)) return;
  const Expr wide = axis_variable(axis->name, bound);
  args[Where] = conjoin(axis < axis->extent, args[Where]);
  for (Expr& arg : args) arg = substitute(arg, {{axis, wide}});
}

Expr make_reduction(Expr value, const Indices& axes, const std::function<Expr(Expr, Expr)>& combine,
                    const Expr& identity, Expr where) {
  const DType type = value.dtype();
  const Expr left = variable("left", type);
  const Expr right = variable("right", type);
  // Selecting checks that an operand has the value's type, and settles it if it is a literal.
  const auto typed = [&](const Expr& operand) { return select(true, operand, left); };
  if (where.dtype() != DType::Bool) throw InvalidModel("the `where` of a reduction must be bool");
  std::vector<Expr> args{cast(type, value),          typed(identity), std::move(where), left, right,
                         typed(combine(left, right))};
  for (const Expr& axis : axes) {
    const auto is_it = [&](const Expr& other) { return same(axis, other); };
    if (!axis->extent.defined() || std::ranges::count_if(axes, is_it) != 1) {
      throw InvalidModel("a reduction runs over distinct axes from reduce_axis, not over " +
                         to_string(axis));
    }
    args.push_back(axis);
  }
  for (std::size_t i = args.size(); i-- > FirstAxis;) widen_axis(args, i);
  return make_expr({.kind = Kind::Reduce, .dtype = type, .args = std::move(args)});
}

/// Schedules regroup a reduction freely. This catches, on a few small numbers, the usual ways in
/// which that would change its result.
void check_laws(const Expr& reduction) {
  const std::vector<Expr>& args = reduction->args;
  const auto fold = [&](const Expr& left, const Expr& right) {
    return substitute(args[Combine], {{args[Left], left}, {args[Right], right}});
  };
  const auto expect = [&](const Expr& a, const Expr& b, const std::string& law) {
    const auto x = as_number(a);
    const auto y = as_number(b);
    if (!x || !y) return;
    const double slack = is_float(a.dtype()) ? 0.05 * std::abs(*y) : 0;
    if (std::abs(*x - *y) > slack) throw InvalidModel("the `combine` of a reduction " + law);
  };
  const auto [a, b, c] = std::array{integer(reduction.dtype(), 1), integer(reduction.dtype(), 2),
                                    integer(reduction.dtype(), 5)};
  for (const Expr& x : {a, c}) {
    expect(fold(args[Identity], x), x, "must leave a value as it is when that meets `identity`");
  }
  expect(fold(a, c), fold(c, a), "must be commutative");
  expect(fold(fold(a, b), c), fold(a, fold(b, c)), "must be associative");
}

Expr fold_with(Kind kind, Expr value, Indices axes, Expr identity, Expr where) {
  const auto combine = [kind](Expr a, Expr b) { return binary(kind, std::move(a), std::move(b)); };
  return make_reduction(std::move(value), axes, combine, identity, std::move(where));
}

/// Below this length most vectors hold the extreme, and a test that skips the others gains nothing.
constexpr std::int64_t least_length_to_skip = 256;

Expr position_of(Kind kind, Expr value, const Indices& axes, const Expr& where) {
  const auto extreme = kind == Kind::Min ? reduce_min : reduce_max;
  // A float that was computed twice might be rounded in two ways, so it gets a stage of its own.
  const bool is_staged = is_float(value.dtype()) && value->kind != Kind::Load;
  if (is_staged) value = extreme(value, {}, where);
  const Expr best = extreme(value, axes, where);
  Shape extents;
  for (const Expr& axis : axes) extents.push_back(largest(axis->extent));
  const Expr count = product(extents);
  // Outside of `where`, the extreme is also found once, and not for each point that it lets pass.
  const Expr x = is_staged ? value : select(where, value, cast(value.dtype(), 0));
  const bool skips = !is_constant(where, 1) ||
                     as_integer(count).value_or(least_length_to_skip) >= least_length_to_skip;
  return fold_with(Kind::Min, select(wins(value, best), flatten_index(axes, extents), count), axes,
                   count, skips ? may_win(kind, x, best) & where : where);
}

}  // namespace

Expr var(std::string name) { return size_variable(std::move(name)); }

Tensor placeholder(Shape shape, DType dtype, std::string name) {
  return make_tensor(std::move(name), dtype, std::move(shape));
}

Expr math_function(std::string_view name, std::vector<Expr> operands) {
  for (int code = 0; code <= static_cast<int>(Math::Fmod); ++code) {
    const auto function = static_cast<Math>(code);
    if (math_name(function) != name) continue;
    if (operands.size() == (function >= Math::Pow ? 2 : 1))
      return math(function, std::move(operands));
    throw InvalidModel(std::string(name) + " is given the wrong number of operands");
  }
  throw InvalidModel("there is no math function " + quote(name));
}

Expr conjoin(const Expr& first, const Expr& second) {
  return second->reads_memory ? select(first, second, false) : first & second;
}

Indices axes_of(const Shape& shape) {
  Indices axes;
  for (const Expr& extent : shape) {
    axes.push_back(axis_variable("i" + std::to_string(axes.size()), simplify(extent)));
  }
  return axes;
}

Tensor define(Definition definition, std::string name) {
  Shape shape;
  for (const Expr& axis : definition.axes) shape.push_back(axis->extent);
  definition.value = cast(definition.value.dtype(), definition.value);
  definition.depth = checked_depth(definition);
  TensorNode node = *make_tensor(std::move(name), definition.value.dtype(), shape).operator->();
  node.definition = std::make_shared<const Definition>(std::move(definition));
  return Tensor(std::make_shared<const TensorNode>(std::move(node)));
}

Tensor compute(Shape shape, const std::function<Expr(const Indices&)>& element, std::string name) {
  const Indices axes = axes_of(shape);
  return compute_over(axes, element(axes), std::move(name));
}

Tensor compute_over(const Indices& axes, const Expr& value, std::string name) {
  ReductionHoister hoister(axes, name);
  if (value->kind == Kind::Reduce) {
    return define(reduction_definition(hoister.inside(value, true), axes), std::move(name));
  }
  ExprMap<Expr> done;
  return define({.axes = axes, .value = hoister.hoist(value, true, done)}, std::move(name));
}

Expr reduce_axis(Expr extent, std::string name) {
  return axis_variable(std::move(name), simplify(extent));
}

Expr reduce(Expr value, Indices axes, const std::function<Expr(Expr, Expr)>& combine, Expr identity,
            Expr where) {
  Expr result = make_reduction(std::move(value), axes, combine, identity, std::move(where));
  check_laws(result);
  return result;
}

Expr sum(Expr value, Indices axes, Expr where) {
  return fold_with(Kind::Add, std::move(value), std::move(axes), 0, std::move(where));
}

Expr prod(Expr value, Indices axes, Expr where) {
  return fold_with(Kind::Mul, std::move(value), std::move(axes), 1, std::move(where));
}

Expr reduce_min(Expr value, Indices axes, Expr where) {
  const DType type = value.dtype();
  if (type == DType::Bool) return fold_with(Kind::And, value, axes, true, where);
  return fold_with(Kind::Min, std::move(value), std::move(axes), highest(type), std::move(where));
}

Expr reduce_max(Expr value, Indices axes, Expr where) {
  const DType type = value.dtype();
  if (type == DType::Bool) return fold_with(Kind::Or, value, axes, false, where);
  return fold_with(Kind::Max, std::move(value), std::move(axes), lowest(type), std::move(where));
}

Expr argmin(Expr value, Indices axes, Expr where) {
  return position_of(Kind::Min, std::move(value), axes, where);
}

Expr argmax(Expr value, Indices axes, Expr where) {
  return position_of(Kind::Max, std::move(value), axes, where);
}

}  // namespace tw::te
