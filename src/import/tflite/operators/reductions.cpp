// Operators that look at whole axes.
#include <algorithm>
#include <bit>

#include "import/composites.h"
#include "import/tflite/operators.h"
#include "import/tflite/quantized.h"
#include "import/tflite/schema.h"
#include "ir/simplify.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

/// The count goes into the multiplier, so that the sum is rounded no earlier than the result.
Term total_of_levels(const Call& call, const Ints& axes, std::int64_t count) {
  const Quantization& from = call.input_tensor(0).quantization;
  Multiplier factor = to_multiplier(from.scale() / call.output_tensor().quantization.scale());
  const int bits = static_cast<int>(std::bit_width<std::uint64_t>(count)) - 1;
  const int shift = std::clamp(31 + factor.exponent, 0, std::min(bits, 32));
  factor = {(factor.fraction << shift) / count, factor.exponent - shift};
  return requantize(reduce("sum", centered(call.input(0), from), axes), std::vector{factor},
                    levels_of(call.output_tensor()));
}

Term reduce_axes(const Call& call, const std::string& kind) {
  const Term& x = call.input(0);
  Ints axes;
  Shape kept;
  Expr count = 1;
  const Ints listed = x.rank() == 0 ? Ints{} : call.integers(1, "the axes");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(listed, axis, [&](auto a) { return resolve_axis(a, x.rank()); }) == 0) {
      kept.push_back(x.size(axis));
    } else {
      axes.push_back(axis);
      count = count * x.size(axis);
    }
  }
  const std::int64_t divisor = kind == "sum"    ? 1
                               : kind == "mean" ? as_integer(count).value_or(0)
                                                : 0;
  const Term y = kind == "max" || kind == "min" ? reduce(kind, x, axes)
                 : divisor > 0 && is_in_bytes(call)
                     ? total_of_levels(call, axes, divisor)
                     : call.from_real(reduce(kind, call.real(0), axes));
  return options_of<schema::Reducer>(call.op).keeps_axes() ? y : reshape(y, kept);
}

Operator reduction(std::string_view name, const std::string& kind) {
  return {name, [=](const Call& call) { return reduce_axes(call, kind); }};
}

Operator extreme_position(std::string_view name, const std::string& kind) {
  return {name, [=](const Call& call) {
            const Term x = call.input(0).dtype() == DType::Bool ? cast(DType::UInt8, call.input(0))
                                                                : call.input(0);
            const int axis = resolve_axis(call.integer(1, "the axis"), x.rank());
            const Term at =
                call.composer.apply("arg_reduce", {x}, {{"kind", kind}, {"axis", axis}});
            return cast(call.output_tensor().dtype(), squeeze(at, axis));
          }};
}

Term scaled_softmax(const Call& call) {
  return call.from_real(
      softmax(call.real(0) * double{options_of<schema::Softmax>(call.op).beta()}, -1));
}

Term normalize_length(const Call& call) {
  if (options_of<schema::L2Norm>(call.op).activation() != 0)
    throw Unsupported("a fused activation is not supported");
  const Term x = call.real(0);
  return call.from_real(x / maximum(sqrt(reduce("sum", x * x, {-1})), 1e-6));
}

Term cumulative_sum(const Call& call) {
  const auto& options = options_of<schema::Cumsum>(call.op);
  const Term& x = call.input(0);
  return call.composer.apply("cumulative", {x},
                             {{"axis", resolve_axis(call.integer(1, "the axis"), x.rank())},
                              {"exclusive", int{options.is_exclusive()}},
                              {"reverse", int{options.is_reversed()}}});
}

Terms top_k(const Call& call) {
  const Term& x = call.input(0);
  const Term at =
      call.composer.apply("order_keys", {unsqueeze(x, -1)}, {{"count", call.sizes(1, 1)}});
  return {gather_elements(x, at, -1), cast(call.output_tensor(1).dtype(), at)};
}

/// A row of coordinates for each element that is not zero.
Term coordinates_of_true(const Call& call) {
  const Term& x = call.input(0);
  if (x.rank() == 0) throw InvalidModel("a scalar has no coordinates");
  Term positions = unsqueeze(true_positions(cast(DType::Bool, x)), 1);
  Terms columns(x.rank());
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    columns[axis] = positions % x.size(axis);
    positions = positions / x.size(axis);
  }
  columns[0] = positions;
  return concat(columns, 1);
}

}  // namespace

Operators reduction_operators() {
  return {
      {"CUMSUM", cumulative_sum},
      {"L2_NORMALIZATION", normalize_length},
      {"LOG_SOFTMAX",
       [](const Call& call) { return call.from_real(log_softmax(call.real(0), -1)); }},
      {"SOFTMAX", scaled_softmax},
      {"TOPK_V2", top_k},
      {"WHERE", coordinates_of_true},
      extreme_position("ARG_MAX", "max"),
      extreme_position("ARG_MIN", "min"),
      reduction("MEAN", "mean"),
      reduction("REDUCE_ALL", "min"),
      reduction("REDUCE_ANY", "max"),
      reduction("REDUCE_MAX", "max"),
      reduction("REDUCE_MIN", "min"),
      reduction("REDUCE_PROD", "prod"),
      reduction("SUM", "sum"),
  };
}

}  // namespace tw::tflite
