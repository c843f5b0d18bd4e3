// Reductions over whole axes, and the operators built around them. Reduced axes stay, with size 1.
#include "ops/family.h"
#include "ops/lists.h"
#include "ops/softmax.h"

namespace tw {
namespace {

using Element = std::function<Expr(const Indices&)>;

/// The rows of a tensor: the elements that differ only along the reduced axes.
class Rows {
 public:
  Rows(Shape shape, std::vector<bool> reduced)
      : shape_(std::move(shape)), reduced_(std::move(reduced)) {}

  static Rows along_axis(const OpCall& call, const Tensor& x) {
    std::vector<bool> reduced(x.rank());
    reduced[axis_of(call, x.rank())] = true;
    return {x.shape(), reduced};
  }

  /// One value for each row.
  Tensor fold(Expr (*reducer)(Expr, Indices, Expr), const Element& element,
              std::string name) const {
    const auto row = [&](Indices at) {
      Indices axes;
      for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        if (reduced_[axis]) axes.push_back(at[axis] = te::reduce_axis(shape_[axis]));
      }
      return axes.empty() ? element(at) : reducer(element(at), axes, true);
    };
    return te::compute(masked(shape_, 1), row, std::move(name));
  }

  /// The index of the row that holds an element.
  Indices row_of(Indices indices) const { return masked(std::move(indices), 0); }

  Expr length(DType type) const {
    Expr length = 1;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      if (reduced_[axis]) length = length * shape_[axis];
    }
    return cast(type, length);
  }

 private:
  Exprs masked(Exprs list, int value) const {
    for (std::size_t axis = 0; axis < list.size(); ++axis) {
      if (reduced_[axis]) list[axis] = value;
    }
    return list;
  }

  Shape shape_;
  std::vector<bool> reduced_;
};

Tensor map(const Tensor& x, const std::function<Expr(const Expr&)>& function, std::string name) {
  return te::compute(x.shape(), [&](const Indices& i) { return function(x(i)); }, std::move(name));
}

Tensors reduce(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  if (x.dtype() == DType::Bool) throw InvalidModel("cannot reduce booleans");
  const std::string& kind = choice_of(call, "kind", {"sum", "mean", "max", "min", "prod"});
  const Rows rows(x.shape(), axes_of(call, x.rank()));
  if (kind == "max" || kind == "min") {
    return {rows.fold(kind == "max" ? te::reduce_max : te::reduce_min, x, kind)};
  }
  // An integer mean must not wrap on the way.
  const DType widest = is_signed(x.dtype()) ? DType::Int64 : DType::UInt64;
  const DType type = kind == "mean" && is_integer(x.dtype()) ? widest : compute_type(x.dtype());
  const Tensor total = rows.fold(
      kind == "prod" ? te::prod : te::sum, [&](const Indices& i) { return cast(type, x(i)); },
      kind);
  if (kind != "mean") return {converted(total, x.dtype())};
  const auto mean = [&](const Expr& sum) {
    const Expr length = rows.length(type);
    return cast(x.dtype(),
                is_signed(type) ? select(sum < 0, -(-sum / length), sum / length) : sum / length);
  };
  return {map(total, mean, "mean")};
}

/// The index of the first or last extreme along an axis. A NaN is more extreme than any number.
Tensors arg_reduce(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  const int axis = axis_of(call, x.rank());
  const Rows rows = Rows::along_axis(call, x);
  const bool largest = choice_of(call, "kind", {"max", "min"}) == "max";
  const bool last = call.attrs.integer("last") != 0;
  call.require(x.shape()[axis] > 0, "an empty axis has no extreme");
  const auto position = largest ? te::argmax : te::argmin;
  if (!last) return {rows.fold(position, x, "arg_reduce")};
  const Expr end = x.shape()[axis] - 1;
  const auto reversed = [&](const Indices& i) { return x(replaced(i, axis, end - i[axis])); };
  return {map(
      rows.fold(position, reversed, "from_end"), [&](const Expr& i) { return end - i; },
      "arg_reduce")};
}

Tensors softmax(OpCall& call, SoftmaxFormulas formulas) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  expect_float(x);
  const Rows rows = Rows::along_axis(call, x);
  const Tensor peak =
      rows.fold(te::reduce_max, [&](const Indices& i) { return widen(x(i)); }, "max");
  const Tensor powers = te::compute(
      x.shape(),
      [&](const Indices& i) { return formulas.power(widen(x(i)), peak(rows.row_of(i))); }, "exp");
  const Tensor scale = map(
      rows.fold(te::sum, powers, "sum"), [&](const Expr& sum) { return formulas.scale(sum); },
      "reciprocal");
  const auto element = [&](const Indices& i) {
    return cast(x.dtype(), powers(i) * scale(rows.row_of(i)));
  };
  return {te::compute(x.shape(), element, "softmax")};
}

Op softmax_op(std::string name, SoftmaxFormulas formulas) {
  const auto define = [=](OpCall& call) { return softmax(call, formulas); };
  return {std::move(name), {axis_attr("axis", -1)}, define, true};
}

/// Divides each row by its root mean square, after subtracting its mean if `center` is set.
Tensors normalize(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  expect_float(x);
  const Rows rows(x.shape(), axes_of(call, x.rank()));
  const DType type = compute_type(x.dtype());
  const Expr length = rows.length(type);

  Element centered = [&](const Indices& i) { return widen(x(i)); };
  if (call.attrs.integer("center") != 0) {
    const Tensor mean = map(
        rows.fold(te::sum, centered, "sum"), [&](const Expr& sum) { return sum / length; }, "mean");
    centered = [&, mean](const Indices& i) { return widen(x(i)) - mean(rows.row_of(i)); };
  }
  const Tensor squares =
      rows.fold(te::sum, [&](const Indices& i) { return centered(i) * centered(i); }, "squares");
  const Expr epsilon = constant(type, call.attrs.real("epsilon"));
  const Tensor scale =
      map(squares, [&](const Expr& sum) { return 1 / sqrt(sum / length + epsilon); }, "scale");
  const auto element = [&](const Indices& i) {
    return cast(x.dtype(), centered(i) * scale(rows.row_of(i)));
  };
  return {te::compute(x.shape(), element, "normalize")};
}

}  // namespace

std::vector<Op> reduction_ops() {
  return {
      {"reduce", {{"kind", "sum"}, axis_attr("axes", Ints{})}, reduce, true},
      {"arg_reduce", {{"kind", "max"}, axis_attr("axis", 0), {"last", 0}}, arg_reduce, true},
      softmax_op("softmax", {.or_zeros = false}),
      softmax_op("softmax_or_zeros", {.or_zeros = true}),
      {"normalize",
       {axis_attr("axes", Ints{-1}), {"epsilon", 1e-5}, {"center", 1}},
       normalize,
       true},
  };
}

}  // namespace tw
