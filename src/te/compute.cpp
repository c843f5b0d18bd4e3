#include <algorithm>

#include "ir/simplify.h"
#include "support/check.h"
#include "te/definition.h"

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

/// `first & second`, where `second` may read memory only if `first` holds.
Expr conjoin(const Expr& first, const Expr& second) {
  return second->reads_memory ? select(first, second, false) : first & second;
}

/// Gives each reduction within an element a stage of its own.
class ReductionHoister {
 public:
  ReductionHoister(Indices axes, std::string name)
      : scope_(std::move(axes)), name_(std::move(name) + "_reduce") {}

  /// The reduction itself stays; only those inside it become stages.
  Expr inside(const Expr& reduction, const Expr& guard) {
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
      axes.push_back(axis_variable(axis->name, axis->extent));
    }
    return define(reduction_definition(substitute(guarded, used, axes), axes), name_)(used);
  }

  Indices scope_;
  std::string name_;
  ExprMap<bool> has_reduction_;
};

Expr fold_with(Kind kind, Expr value, Indices axes, Expr identity, Expr where) {
  const auto combine = [kind](Expr a, Expr b) { return binary(kind, std::move(a), std::move(b)); };
  return reduce(std::move(value), std::move(axes), combine, std::move(identity), std::move(where));
}

}  // namespace

Expr var(std::string name) { return size_variable(std::move(name)); }

Tensor placeholder(Shape shape, DType dtype, std::string name) {
  return make_tensor(std::move(name), dtype, std::move(shape));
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
  TensorNode node = *make_tensor(std::move(name), definition.value.dtype(), shape).operator->();
  node.definition = std::make_shared<const Definition>(std::move(definition));
  return Tensor(std::make_shared<const TensorNode>(std::move(node)));
}

Tensor compute(Shape shape, const std::function<Expr(const Indices&)>& element, std::string name) {
  const Indices axes = axes_of(shape);
  const Expr value = element(axes);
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
  return make_expr({.kind = Kind::Reduce, .dtype = type, .args = std::move(args)});
}

Expr sum(Expr value, Indices axes, Expr where) {
  return fold_with(Kind::Add, std::move(value), std::move(axes), 0, std::move(where));
}

Expr prod(Expr value, Indices axes, Expr where) {
  return fold_with(Kind::Mul, std::move(value), std::move(axes), 1, std::move(where));
}

Expr reduce_min(Expr value, Indices axes, Expr where) {
  const DType type = value.dtype();
  return fold_with(Kind::Min, std::move(value), std::move(axes), highest(type), std::move(where));
}

Expr reduce_max(Expr value, Indices axes, Expr where) {
  const DType type = value.dtype();
  return fold_with(Kind::Max, std::move(value), std::move(axes), lowest(type), std::move(where));
}

}  // namespace tw::te
