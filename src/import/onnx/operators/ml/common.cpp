#include "import/onnx/operators/ml/common.h"

#include <fmt/format.h>

#include <numbers>

#include "ir/scalar.h"

namespace tw::onnx::ml {
namespace {

/// By Winitzki's approximation of the inverse of erf.
Term probit(const Term& p) {
  constexpr double a = 0.147;
  const Term x = p * 2 - 1;
  const Term logarithm = log((1 - x) * (1 + x));
  const Term v = logarithm * 0.5 + 2 / (std::numbers::pi * a);
  const Term size = sqrt(sqrt(v * v - logarithm / a) - v) * std::numbers::sqrt2;
  return where(x < 0, -size, size);
}

/// A softmax in which scores of zero stay zero.
Term softmax_of_nonzeros(const Term& scores) {
  const Term powers =
      where(abs(scores) > 1e-7, exp(scores - reduce("max", scores, {1})), Operand(0));
  return powers / reduce("sum", powers, {1});
}

}  // namespace

Term table(Composer& composer, DType type, const Reals& values, const Ints& shape,
           std::string_view name) {
  double wanted = 1;
  for (const std::int64_t size : shape) wanted *= static_cast<double>(size);
  if (wanted != static_cast<double>(values.size())) {
    throw InvalidModel(fmt::format("\"{}\" has {} values, but {} are expected", name, values.size(),
                                   fmt::join(shape, " by ")));
  }
  const Array array(type, shape);
  for (std::int64_t i = 0; i < array.size(); ++i)
    write_scalar(type, array.data(), i, {.real = values[i]});
  return composer.constant(array);
}

Term table(Composer& composer, DType type, const Reals& values) {
  return table(composer, type, values, {std::ssize(values)}, "");
}

Term table(Composer& composer, const Ints& values) {
  const Array array(DType::Int64, {std::ssize(values)});
  std::ranges::copy(values, array.data<std::int64_t>());
  return composer.constant(array);
}

Reals reals_of(const Array& array) {
  Reals values;
  for (std::int64_t i = 0; i < array.size(); ++i) {
    const Scalar value = read_scalar(array.dtype(), array.data(), i);
    values.push_back(is_float(array.dtype()) ? value.real : static_cast<double>(value.integer));
  }
  return values;
}

Ints integers_of(const Array& array) {
  if (is_float(array.dtype()))
    throw InvalidModel(fmt::format("expected integers, not {}", dtype_name(array.dtype())));
  Ints values;
  for (std::int64_t i = 0; i < array.size(); ++i)
    values.push_back(read_scalar(array.dtype(), array.data(), i).integer);
  return values;
}

Term rows_of(Call& call, DType type) {
  const Term x = cast(type, call.input(0));
  return x.rank() == 1 ? unsqueeze(x, 0) : ranked(x, 2, "the input");
}

void refuse_strings(Call& call, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (call.texts(name).empty()) continue;
    throw Unsupported(
        fmt::format("\"{}\" holds strings, which are not supported; number the classes or "
                    "categories before training, and export the model again",
                    name));
  }
}

Ints class_labels(Call& call, std::string_view name) {
  refuse_strings(call, {"classlabels_strings"});
  Ints labels = call.integers(name);
  if (labels.empty()) throw InvalidModel(fmt::format("\"{}\" lists no class", name));
  return labels;
}

Term label_of_best(const Term& scores, const Ints& labels) {
  Composer& composer = scores.composer();
  const Term best = composer.apply("arg_reduce", {scores}, {{"axis", 1}});
  return gather(table(composer, labels), flatten(best), 0);
}

Term label_by(const Term& condition, const Ints& labels) {
  return where(flatten(condition), condition.composer().scalar(DType::Int64, labels[1]), labels[0]);
}

std::string transform_of(Call& call) {
  return call.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

Term transformed(const Term& scores, std::string_view transform) {
  if (transform == "PROBIT") return probit(scores);
  if (transform == "NONE" || is_constant(scores.size(1), 1)) return scores;
  if (transform == "LOGISTIC") return sigmoid(scores);
  return transform == "SOFTMAX" ? softmax(scores, 1) : softmax_of_nonzeros(scores);
}

Term both_classes(const Term& score, std::string_view transform, Opposite opposite) {
  const bool negates = opposite == Opposite::Negative && transform != "PROBIT";
  const Term both = concat({negates ? -score : 1 - score, score}, 1);
  const bool applies = transform == "PROBIT" || (negates && transform == "LOGISTIC");
  return applies ? transformed(both, transform) : both;
}

}  // namespace tw::onnx::ml
