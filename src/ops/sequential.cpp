// Operators whose steps follow one another along an axis.
#include "ops/family.h"
#include "ops/ranking.h"
#include "ops/running_totals.h"
#include "tilewright/builder.h"

namespace tw {
namespace {

/// Running totals across rows, which advance together in strips.
Tensors cumulative_rows(const Tensor& x, int axis, bool adds, const Attrs& attrs) {
  constexpr std::int64_t strip = 256;
  const int last = x.rank() - 1;
  const Expr& length = x.shape()[axis];
  const bool exclusive = attrs.integer("exclusive") != 0;
  te::Builder builder(
      replaced(replaced(x.shape(), axis, 1), last, ceil_div(x.shape()[last], strip)));
  const Tensor result = builder.output(x.shape(), x.dtype(), "cumulative");
  const Expr first = builder.axes()[last] * strip;
  const RunningTotals::ForEach each_column = [&](const auto& body) {
    independent_loop(builder, min(x.shape()[last] - first, strip),
                     [&](const Expr& column) { body({column}); });
  };
  const RunningTotals totals(builder, {strip}, x.dtype(), adds, length);
  each_column([&](const Indices& column) { totals.start(totals.identity(), column); });
  const auto row = [&](const Expr& step) {
    const auto at = [&](const Indices& column) {
      return replaced(replaced(builder.axes(), last, first + column[0]), axis,
                      attrs.integer("reverse") != 0 ? length - 1 - step : step);
    };
    const auto write = [&](const Indices& column) {
      builder.store(result, at(column), cast(x.dtype(), totals.value(column)));
    };
    each_column([&](const Indices& column) {
      if (exclusive) write(column);
      totals.take(x(at(column)), column);
      if (!exclusive) write(column);
    });
  };
  totals.loop(length, row, each_column);
  return builder.finish();
}

/// Running sums or products. An exclusive one leaves each element out of its own total.
Tensors cumulative(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  const int axis = axis_of(call, x.rank());
  const bool adds = choice_of(call, "kind", {"sum", "prod"}) == "sum";
  if (axis < x.rank() - 1 && as_integer(x.shape().back()).value_or(8) >= 8)
    return cumulative_rows(x, axis, adds, call.attrs);
  const Expr& length = x.shape()[axis];
  te::Builder builder(replaced(x.shape(), axis, 1));
  const Tensor result = builder.output(x.shape(), x.dtype(), "cumulative");
  const RunningTotals total(builder, {}, x.dtype(), adds, length);
  total.start(total.identity());
  total.loop(length, [&](const Expr& step) {
    const Indices at = replaced(builder.axes(), axis,
                                call.attrs.integer("reverse") != 0 ? length - 1 - step : step);
    const Expr before = builder.let(total.value());
    total.take(x(at));
    builder.store(result, at,
                  cast(x.dtype(), call.attrs.integer("exclusive") != 0 ? before : total.value()));
  });
  return builder.finish();
}

/// The positions of the true elements of a vector, followed by zeros, and how many there are.
Tensors true_positions(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& mask = call.inputs[0];
  expect_rank(mask, 1, "the mask");
  te::Builder builder({});
  const Tensor positions = builder.output(mask.shape(), DType::Int64, "positions");
  const Tensor count = builder.output({}, DType::Int64, "count");
  const Expr found = compact(
      builder, mask.shape()[0], [&](const Expr& i) { return mask(i); },
      [&](const Expr& i, const Expr& place) { builder.store(positions, {place}, i); });
  builder.store(count, {}, found);
  independent_loop(builder, mask.shape()[0] - found,
                   [&](const Expr& i) { builder.store(positions, {found + i}, 0); });
  return builder.finish();
}

/// The determinant of each matrix, by Gaussian elimination, and the triangular matrix that is left.
Tensors determinant(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  expect_float(x);
  if (x.rank() < 2) throw InvalidModel("the input is not a matrix");
  const Expr& n = x.shape().back();
  call.require(x.shape().end()[-2] == n, "the matrix has {} rows but {} columns",
               {x.shape().end()[-2], n});
  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  te::Builder builder(batch);
  const Indices& which = builder.axes();
  const Tensor result = builder.output(batch, x.dtype(), "determinant");
  const Tensor work = builder.output(x.shape(), x.dtype(), "eliminated");
  const Tensor pivot = builder.local({}, DType::Int64, "pivot");
  const auto at = [&](const Expr& row, const Expr& column) { return joined(which, {row, column}); };
  const auto each = [&](const Expr& first, const std::function<void(Expr)>& body) {
    builder.loop(n - first, [&](const Expr& i) { body(first + i); });
  };
  each(0, [&](Expr i) { each(0, [&](Expr j) { builder.store(work, at(i, j), x(at(i, j))); }); });
  builder.store(result, which, cast(x.dtype(), 1));
  each(0, [&](const Expr& k) {
    builder.store(pivot, {}, k);
    each(k + 1, [&](const Expr& i) {
      builder.store(pivot, {}, select(abs(work(at(i, k))) > abs(work(at(pivot(), k))), i, pivot()));
    });
    each(k, [&](const Expr& j) {
      const Expr upper = builder.let(work(at(k, j)));
      builder.store(work, at(k, j), work(at(pivot(), j)));
      builder.store(work, at(pivot(), j), upper);
    });
    const Expr diagonal = builder.let(work(at(k, k)));
    builder.store(result, which, result(which) * select(pivot() == k, diagonal, -diagonal));
    each(k + 1, [&](const Expr& i) {
      const Expr factor = builder.let(select(diagonal == 0, 0, work(at(i, k)) / diagonal));
      each(k, [&](Expr j) {
        builder.store(work, at(i, j), work(at(i, j)) - factor * work(at(k, j)));
      });
    });
  });
  return builder.finish();
}

}  // namespace

std::vector<Op> sequential_ops() {
  return {
      {"cumulative",
       {{"kind", "sum"}, axis_attr("axis", 0), {"exclusive", 0}, {"reverse", 0}},
       cumulative,
       true},
      {"true_positions", {}, true_positions},
      {"determinant", {}, determinant},
  };
}

}  // namespace tw
