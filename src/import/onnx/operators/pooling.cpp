// Poolings, and the operators that put the elements of windows back into an image.
#include "import/onnx/operators.h"
#include "import/onnx/operators/windows.h"
#include "tilewright/error.h"

namespace tw::onnx {
namespace {

Attrs pool_geometry(Call& call, const Term& x) {
  Windows windows(call, kernel_shape(call, x));
  windows.pad_for(x);
  const auto every_axis = [](Ints list) {
    list.insert(list.begin(), 2, 1);
    return list;
  };
  return {{"window", every_axis(*as_integers(windows.kernel))},
          {"strides", every_axis(windows.strides)},
          {"dilations", every_axis(windows.dilations)},
          {"pads_before", joined({0, 0}, windows.before)},
          {"pads_after", joined({0, 0}, windows.after)},
          {"ceil_mode", std::int64_t{call.flag("ceil_mode") && !windows.pads_itself()}}};
}

Term pool(const std::string& kind, const Term& x, Attrs attrs) {
  attrs["kind"] = kind;
  return x.composer().apply("pool", {x}, std::move(attrs));
}

/// Counts positions with the spatial axes in reverse order.
Term column_major(const Term& positions, const Term& x) {
  Term rest = positions;
  Term reversed = x.composer().scalar(DType::Int64, 0);
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    reversed = reversed * x.size(axis) + rest % x.size(axis);
    rest = rest / x.size(axis);
  }
  return rest * product(part(x.shape(), 2)) + reversed;
}

Terms max_pool(Call& call) {
  const Term x = call.input(0);
  const Attrs geometry = pool_geometry(call, x);
  const Term maxima = pool("max", x, geometry);
  const bool reversed = call.flag("storage_order");
  if (!call.wants_output(1)) return {maxima};
  const Term positions = call.composer.apply("pool_positions", {x, maxima}, geometry);
  return {maxima, reversed ? column_major(positions, x) : positions};
}

Terms lp_pool(Call& call, const std::function<Term(const Term&)>& sum) {
  const Term x = call.input(0);
  const std::int64_t p = call.positive("p", 2);
  if (p == 1) return {sum(abs(x))};
  if (p == 2) return {sqrt(sum(x * x))};
  return {
      elementwise("power", {sum(elementwise("power", {abs(x), p})), 1.0 / static_cast<double>(p)})};
}

Term pool_globally(const std::string& kind, const Term& x) {
  return reduce(kind, x, axis_range(2, x.rank()));
}

/// Writes `values` to their row-major `positions` in zeros of `shape`.
Term place(const Term& values, const Term& positions, const Shape& shape,
           const std::string& reduction) {
  const Term zeros = full(values.composer(), values.dtype(), shape, 0);
  return values.composer().apply("scatter_elements", {zeros, positions, values},
                                 {{"axis", zeros.rank() - 1}, {"reduction", reduction}});
}

Terms max_unpool(Call& call) {
  const Term x = call.input(0);
  const Windows windows(call, kernel_shape(call, x));
  Shape shape = part(x.shape(), 0, 2);
  for (int axis = 0; axis < windows.rank(); ++axis) {
    shape.push_back((x.size(axis + 2) - 1) * windows.strides[axis] + windows.reach(axis) -
                    windows.before[axis] - windows.after[axis]);
  }
  Term y = reshape(place(flatten(x), flatten(call.input(1)), {product(shape)}, "none"), shape);
  if (const Term given = call.optional_input(2); given.defined()) {
    const Shape wanted = call.composer.read(given);
    if (wanted.size() != shape.size()) throw InvalidModel("the output shape has the wrong rank");
    for (int axis = 0; axis < y.rank(); ++axis) y = pad(y, axis, 0, wanted[axis] - shape[axis]);
  }
  return {y};
}

Terms columns_to_image(Call& call) {
  Composer& composer = call.composer;
  const Term x = ranked(call.input(0), 3, "the input");
  const Shape image = composer.read(call.input(1));
  const Windows windows(call, composer.read(call.input(2)));
  const int rank = windows.rank();
  if (std::ssize(image) != rank) throw InvalidModel("the image and the block differ in rank");

  // Where in the padded image each element lands, over the axes [taps..., blocks...].
  Shape padded;
  Term positions = composer.scalar(DType::Int64, 0);
  Expr blocks = 1;
  for (int axis = 0; axis < rank; ++axis) {
    padded.push_back(image[axis] + windows.before[axis] + windows.after[axis]);
    const Expr count = (padded[axis] - windows.reach(axis)) / windows.strides[axis] + 1;
    blocks = blocks * count;
    positions =
        positions * padded[axis] +
        along_axis(iota(composer, windows.kernel[axis]) * windows.dilations[axis], axis, 2 * rank) +
        along_axis(iota(composer, count) * windows.strides[axis], rank + axis, 2 * rank);
  }
  composer.require(blocks == x.size(2), "the image has {} blocks but the input has {}",
                   {blocks, x.size(2)});
  const Shape planes = {x.size(0), x.size(1) / product(windows.kernel)};
  const Term values = reshape(x, joined(planes, {product(positions.shape())}));
  const Term flat = place(values, expand(flatten(positions), values.shape()),
                          joined(planes, {product(padded)}), "sum");
  Term y = reshape(flat, joined(planes, padded));
  for (int axis = 0; axis < rank; ++axis) y = slice(y, axis + 2, windows.before[axis], image[axis]);
  return {y};
}

}  // namespace

Term average_pool(Call& call, const Term& x) {
  Attrs attrs = pool_geometry(call, x);
  attrs["count_padding"] = call.integer("count_include_pad", 0);
  return pool("average", x, attrs);
}

Operators pooling_operators() {
  return {
      {"AveragePool", [](Call& call) { return Terms{average_pool(call, call.input(0))}; }},
      {"Col2Im", columns_to_image},
      {"GlobalAveragePool", [](Call& call) { return Terms{pool_globally("mean", call.input(0))}; }},
      {"GlobalLpPool", widened([](Call& call) {
         return lp_pool(call, [](const Term& x) { return pool_globally("sum", x); });
       })},
      {"GlobalMaxPool", [](Call& call) { return Terms{pool_globally("max", call.input(0))}; }},
      {"LpPool", widened([](Call& call) {
         return lp_pool(call,
                        [&](const Term& x) { return pool("sum", x, pool_geometry(call, x)); });
       })},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace tw::onnx
