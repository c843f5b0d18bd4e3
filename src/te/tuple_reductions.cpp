#include "te/tuple_reductions.h"

#include <fmt/format.h>

#include <cmath>

#include "ir/tuples.h"
#include "te/definition.h"
#include "tilewright/error.h"

namespace tw::te {
namespace {

/// A user's `combine`, which has been called once.
struct Combiner {
  Tuple left, right, result;

  Tuple operator()(const Tuple& a, const Tuple& b) const {
    ExprMap<Expr> operands;
    for (std::size_t i = 0; i < a.size(); ++i) operands.insert({{left[i], a[i]}, {right[i], b[i]}});
    Tuple fields;
    for (const Expr& field : result) fields.push_back(substitute(field, operands));
    return fields;
  }
};

/// Gives numbers the types of the fields, and refuses anything of another type.
Tuple typed_like(Tuple tuple, const Tuple& model, std::string_view role) {
  if (tuple.size() != model.size()) {
    throw InvalidModel(fmt::format("a reduction has {} values, but its `{}` gives {}", model.size(),
                                   role, tuple.size()));
  }
  for (std::size_t i = 0; i < tuple.size(); ++i) {
    if (!tuple[i]->literal && tuple[i].dtype() != model[i].dtype()) {
      throw InvalidModel(fmt::format("value {} of a reduction is {}, but its `{}` gives {}", i,
                                     dtype_name(model[i].dtype()), role,
                                     dtype_name(tuple[i].dtype())));
    }
    tuple[i] = select(true, tuple[i], model[i]);
  }
  return tuple;
}

void expect_equal(const Tuple& a, const Tuple& b, std::string_view law) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    const auto x = as_number(a[i]);
    const auto y = as_number(b[i]);
    if (!x || !y || *x == *y || (std::isnan(*x) && std::isnan(*y))) continue;
    if (is_float(a[i].dtype()) && std::abs(*x - *y) < 0.05 * (std::abs(*y) + 0.01)) continue;
    throw InvalidModel(fmt::format("the `combine` of a reduction {}, but it gives {} for {}", law,
                                   to_string(a), to_string(b)));
  }
}

/// Schedules regroup a reduction freely, and join parts that have had no values.
void check_laws(const Combiner& fold, const Tuple& identity) {
  const auto all = [&](int number) {
    Tuple tuple;
    for (const Expr& field : identity) tuple.push_back(integer(field.dtype(), number));
    return tuple;
  };
  const Tuple a = all(1);
  const Tuple b = all(2);
  const Tuple c = all(5);
  for (const Tuple& x : {a, c})
    expect_equal(fold(identity, x), x, "must leave a value as it is when that meets `identity`");
  expect_equal(fold(identity, identity), identity, "must give `identity` when that meets itself");
  expect_equal(fold(a, c), fold(c, a), "must be commutative");
  expect_equal(fold(fold(a, b), c), fold(a, fold(b, c)), "must be associative");
}

Tuple fields_of(const Expr& tuple, const Tuple& model) {
  Tuple fields;
  for (const Expr& field : model) fields.push_back(field_of(tuple, fields.size(), field.dtype()));
  return fields;
}

}  // namespace

Tuple reduce_tuple(const Tuple& values, Indices axes,
                   const std::function<Tuple(const Tuple&, const Tuple&)>& combine, Tuple identity,
                   Expr where) {
  if (values.empty()) throw InvalidModel("a reduction needs a value");
  Combiner fold;
  for (const Expr& value : values) {
    fold.left.push_back(variable("left", value.dtype()));
    fold.right.push_back(variable("right", value.dtype()));
  }
  fold.result = typed_like(combine(fold.left, fold.right), fold.left, "combine");
  identity = typed_like(std::move(identity), fold.left, "identity");
  check_laws(fold, identity);
  const auto join = [&](const Expr& a, const Expr& b) {
    return tuple_of(fold(fields_of(a, values), fields_of(b, values)));
  };
  return fields_of(
      reduce(tuple_of(values), std::move(axes), join, tuple_of(identity), std::move(where)),
      values);
}

std::vector<Tensor> compute_tuple_over(const Indices& axes, const Tuple& values,
                                       const std::string& name) {
  // As parts of one element, the values share the stages of their reductions.
  const Tensor whole = compute_over(axes, tuple_of(values), name);
  std::vector<Tensor> results;
  for (const Expr& value : fields_of(whole->definition->value, values)) {
    Indices own;
    for (const Expr& axis : axes) own.push_back(axis_variable(axis->name, axis->extent));
    results.push_back(define({.axes = own, .value = substitute(value, axes, own)},
                             fmt::format("{}_{}", name, results.size())));
  }
  return results;
}

std::vector<Tensor> compute_tuple(const Shape& shape,
                                  const std::function<Tuple(const Indices&)>& elements,
                                  const std::string& name) {
  const Indices axes = axes_of(shape);
  return compute_tuple_over(axes, elements(axes), name);
}

}  // namespace tw::te
