#include "import/onnx/operators.h"

namespace tw::onnx {
namespace {

Term normalize(const Term& x, const Ints& axes, double epsilon, bool center = true) {
  return x.composer().apply(
      "normalize", {x}, {{"axes", axes}, {"epsilon", epsilon}, {"center", std::int64_t{center}}});
}

/// Values for each channel, or for each element of a sample, to broadcast against `x`.
Term per_channel(const Term& values, const Term& x) {
  if (x.rank() < 2) return values;
  x.composer().require(values.size(0) == x.size(1), "there are {} values for {} channels",
                       {values.size(0), x.size(1)});
  Shape shape = joined({1, x.size(1)}, part(values.shape(), 1));
  shape.resize(x.rank(), 1);
  return reshape(cast(x.dtype(), values), shape);
}

Terms batch_normalization(Call& call) {
  const Term x = call.input(0);
  const auto parameter = [&](int position) { return cast(x.dtype(), call.input(position)); };
  const double epsilon = call.real("epsilon", 1e-5);
  const double momentum = call.real("momentum", 0.9);
  call.ignore("spatial");  // The shapes of the parameters say the same.
  if (!call.flag("training_mode")) {
    if (call.wants_output(1)) throw Unsupported("training is supported from opset 14 on");
    const Term scale = parameter(1) / sqrt(parameter(4) + epsilon);
    return {x * per_channel(scale, x) + per_channel(parameter(2) - parameter(3) * scale, x)};
  }
  Ints axes = axis_range(2, x.rank());
  axes.insert(axes.begin(), 0);
  const Term mean = reduce("mean", x, axes);
  const Term centered = x - mean;
  const Term variance = reduce("mean", centered * centered, axes);
  const auto running = [&](int position, const Term& current) {
    return cast(call.input(position).dtype(),
                parameter(position) * momentum + flatten(current) * (1 - momentum));
  };
  return {centered / sqrt(variance + epsilon) * per_channel(parameter(1), x) +
              per_channel(parameter(2), x),
          running(3, mean), running(4, variance)};
}

Terms instance_normalization(Call& call) {
  const Term x = call.input(0);
  const Term y = normalize(x, axis_range(2, x.rank()), call.real("epsilon", 1e-5));
  return {y * per_channel(call.input(1), x) + per_channel(call.input(2), x)};
}

Terms group_normalization(Call& call) {
  const Term x = call.input(0);
  call.ignore("stash_type");
  const std::int64_t groups = call.positive("num_groups");
  const Expr members = x.size(1) / groups;
  const Term grouped = reshape(x, joined({x.size(0), groups, members}, part(x.shape(), 2)));
  const Term y = normalize(grouped, axis_range(2, grouped.rank()), call.real("epsilon", 1e-5));
  const auto affine = [&](const Term& z) {
    return z * per_channel(call.input(1), z) + per_channel(call.input(2), z);
  };
  // The scales were one to a group before they became one to a channel.
  return {call.opset < 21 ? reshape(affine(y), x.shape()) : affine(reshape(y, x.shape()))};
}

Ints trailing_axes(Call& call, const Term& x) {
  return axis_range(resolve_axis(call.integer("axis", -1), x.rank()), x.rank());
}

Terms layer_normalization(Call& call) {
  const DType type = call.input(0).dtype();
  call.widen_inputs();
  const Term x = call.input(0);
  const DType stash = call.dtype("stash_type", DType::Float32);
  const Ints axes = trailing_axes(call, x);
  const double epsilon = call.real("epsilon", 1e-5);
  Term y = normalize(x, axes, epsilon) * align(call.input(1), x.shape());
  if (const Term bias = call.optional_input(2); bias.defined()) y = y + align(bias, x.shape());
  if (call.output_count() == 1) return {cast(type, y)};
  const Term mean = reduce("mean", x, axes);
  const Term centered = x - mean;
  const Term variance = reduce("mean", centered * centered, axes);
  return {cast(type, y), cast(stash, mean), cast(stash, 1 / sqrt(variance + epsilon))};
}

Terms rms_normalization(Call& call) {
  const DType type = call.input(1).dtype();
  call.widen_inputs();
  call.ignore("stash_type");
  const Term x = call.input(0);
  const Term scale = call.input(1);
  const Term y = normalize(x, trailing_axes(call, x), call.real("epsilon", 1e-5), false);
  return {cast(type, cast(scale.dtype(), y) * align(scale, x.shape()))};
}

Terms mean_variance_normalization(Call& call) {
  const Term x = call.input(0);
  const Ints axes = call.has("axes") ? call.integers("axes") : Ints{0, 2, 3};
  const Term centered = x - reduce("mean", x, axes);
  return {centered / (sqrt(reduce("mean", centered * centered, axes)) + 1e-9)};
}

Terms lp_normalization(Call& call) {
  const Term x = call.input(0);
  const Ints axes = {call.integer("axis", -1)};
  const std::int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) throw InvalidModel("\"p\" must be 1 or 2");
  const Term norm = p == 1 ? reduce("sum", abs(x), axes) : sqrt(reduce("sum", x * x, axes));
  return {where(equal(norm, 0), 0, x / norm)};
}

Terms local_response_normalization(Call& call) {
  const Term x = call.input(0);
  const std::int64_t size = call.positive("size");
  const auto on_channels = [&](std::int64_t value, std::int64_t elsewhere) {
    Ints list(x.rank(), elsewhere);
    list[resolve_axis(1, x.rank())] = value;
    return list;
  };
  const Term squares = call.composer.apply("pool", {x * x},
                                           {{"kind", "sum"},
                                            {"window", on_channels(size, 1)},
                                            {"pads_before", on_channels((size - 1) / 2, 0)},
                                            {"pads_after", on_channels(size / 2, 0)}});
  const Term base =
      squares * (call.real("alpha", 1e-4) / static_cast<double>(size)) + call.real("bias", 1);
  return {x / elementwise("power", {base, call.real("beta", 0.75)})};
}

Term hardmax(const Term& x, std::int64_t axis) {
  const Term first =
      x.composer().apply("arg_reduce", {x}, {{"axis", resolve_axis(axis, x.rank())}});
  return cast(x.dtype(),
              equal(along_axis(iota(x.composer(), x.size(axis)), axis, x.rank()), first));
}

/// Before opset 13 a row is everything from `axis` on.
Converter over_rows(Term (*function)(const Term&, std::int64_t)) {
  return widened([function](Call& call) -> Terms {
    const Term x = call.input(0);
    const int axis =
        resolve_axis(call.integer("axis", call.opset < 13 && x.rank() > 1 ? 1 : -1), x.rank());
    if (call.opset >= 13) return {function(x, axis)};
    const Term rows =
        reshape(x, joined(part(x.shape(), 0, axis), {product(part(x.shape(), axis))}));
    return {reshape(function(rows, -1), x.shape())};
  });
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", widened(batch_normalization), "Training mode from opset 14 on."},
      {"GroupNormalization", widened(group_normalization)},
      {"Hardmax", over_rows(hardmax)},
      {"InstanceNormalization", widened(instance_normalization)},
      {"LRN", widened(local_response_normalization)},
      {"LayerNormalization", layer_normalization},
      {"LogSoftmax", over_rows(log_softmax)},
      {"LpNormalization", widened(lp_normalization)},
      {"MeanVarianceNormalization", widened(mean_variance_normalization)},
      {"RMSNormalization", rms_normalization},
      {"Softmax", over_rows(softmax)},
  };
}

}  // namespace tw::onnx
