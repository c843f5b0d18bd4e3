// Reductions, running totals and losses.
#include <cmath>

#include "import/onnx/operators.h"

namespace tw::onnx {
namespace {

using Reducer = std::function<Term(const Term&, const Ints& axes)>;

Term without_axes(const Term& x, const Ints& axes) {
  std::vector<bool> dropped(x.rank());
  for (const std::int64_t axis : axes) dropped[resolve_axis(axis, x.rank())] = true;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!dropped[axis]) shape.push_back(x.size(axis));
  }
  return reshape(x, shape);
}

/// The axes are an input from the opset `since` on.
Converter reduction(Reducer reducer, int since = 18) {
  return widened([reducer = std::move(reducer), since](Call& call) -> Terms {
    const Term x = call.input(0);
    const Term given = call.list("axes", 1, since);
    Ints axes = given.defined() ? call.fixed_integers(given, "the axes") : Ints();
    if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
    const Term y = reducer(x, axes);
    return {call.flag("keepdims", true) ? y : without_axes(y, axes)};
  });
}

Reducer plain(const char* kind) {
  return [kind](const Term& x, const Ints& axes) { return reduce(kind, x, axes); };
}

Reducer in_floats(Term (*reducer)(const Term&, const Ints&)) {
  return [reducer](const Term& x, const Ints& axes) {
    return cast(x.dtype(), reducer(is_float(x.dtype()) ? x : cast(DType::Float64, x), axes));
  };
}

Term sum_of_squares(const Term& x, const Ints& axes) { return reduce("sum", x * x, axes); }
Term l1_norm(const Term& x, const Ints& axes) { return reduce("sum", abs(x), axes); }
Term l2_norm(const Term& x, const Ints& axes) { return sqrt(sum_of_squares(x, axes)); }
Term log_sum(const Term& x, const Ints& axes) { return log(reduce("sum", x, axes)); }

Term log_sum_exp(const Term& x, const Ints& axes) {
  const Term peak = reduce("max", x, axes);
  const Term shift = where(abs(peak) < HUGE_VAL, peak, 0);
  return log_sum(exp(x - shift), axes) + shift;
}

Converter arg_reduction(const char* kind) {
  return [kind](Call& call) -> Terms {
    const Term x = call.input(0);
    const int axis = resolve_axis(call.integer("axis", 0), x.rank());
    const Term y = call.composer.apply(
        "arg_reduce", {x},
        {{"kind", kind}, {"axis", axis}, {"last", call.integer("select_last_index", 0)}});
    return {call.flag("keepdims", true) ? y : squeeze(y, axis)};
  };
}

Converter cumulative(const char* kind) {
  return [kind](Call& call) -> Terms {
    const Term x = call.input(0);
    const std::int64_t axis = call.fixed_integers(call.one(call.input(1)), "the axis")[0];
    return {call.composer.apply("cumulative", {x},
                                {{"kind", kind},
                                 {"axis", resolve_axis(axis, x.rank())},
                                 {"exclusive", call.integer("exclusive", 0)},
                                 {"reverse", call.integer("reverse", 0)}})};
  };
}

Term negative_log_likelihood(Call& call, const Term& scores) {
  Term labels = cast(DType::Int64, call.input(1));
  Term counts = full(call.composer, DType::Bool, labels.shape(), true);
  if (call.has("ignore_index")) {
    counts = not_equal(labels, call.integer("ignore_index"));
    labels = where(counts, labels, 0);
  }
  const Term given = call.optional_input(2);
  const Term weights =
      given.defined() ? where(counts, gather(given, labels, 0), 0) : cast(scores.dtype(), counts);
  const Term picked = squeeze(gather_elements(scores, unsqueeze(labels, 1), 1), 1);
  const Term losses = where(counts, -picked * weights, 0);
  const std::string kind = call.choice("reduction", {"mean", "sum", "none"});
  if (kind == "none") return losses;
  const auto total = [](const Term& x) {
    return reshape(reduce("sum", x, axis_range(0, x.rank())), {});
  };
  return kind == "sum" ? total(losses) : total(losses) / total(weights);
}

Terms softmax_cross_entropy(Call& call) {
  const Term scores = log_softmax(call.input(0), 1);
  return {negative_log_likelihood(call, scores), scores};
}

}  // namespace

Operators reduction_operators() {
  constexpr std::string_view axes = "Constant axes.";
  return {
      {"ArgMax", arg_reduction("max")},
      {"ArgMin", arg_reduction("min")},
      {"CumProd", cumulative("prod"), "A constant axis."},
      {"CumSum", cumulative("sum"), "A constant axis."},
      {"NegativeLogLikelihoodLoss",
       widened([](Call& call) { return Terms{negative_log_likelihood(call, call.input(0))}; })},
      {"ReduceL1", reduction(l1_norm), axes},
      {"ReduceL2", reduction(in_floats(l2_norm)), axes},
      {"ReduceLogSum", reduction(in_floats(log_sum)), axes},
      {"ReduceLogSumExp", reduction(in_floats(log_sum_exp)), axes},
      {"ReduceMax", reduction(plain("max")), axes},
      {"ReduceMean", reduction(plain("mean")), axes},
      {"ReduceMin", reduction(plain("min")), axes},
      {"ReduceProd", reduction(plain("prod")), axes},
      {"ReduceSum", reduction(plain("sum"), 13), axes},
      {"ReduceSumSquare", reduction(sum_of_squares), axes},
      {"SoftmaxCrossEntropyLoss", widened(softmax_cross_entropy)},
  };
}

}  // namespace tw::onnx
