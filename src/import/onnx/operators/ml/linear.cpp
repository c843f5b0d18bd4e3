// Linear models and support vector machines.
#include <fmt/format.h>

#include <algorithm>

#include "import/onnx/operators/ml/common.h"
#include "ops/coupling.h"

namespace tw::onnx::ml {
namespace {

constexpr DType real = DType::Float32;

/// Bounds the table of a coefficient for each support vector and each pair of classes.
constexpr std::int64_t max_pair_coefficients = std::int64_t{1} << 28;

/// The attribute `name`, which holds `count` vectors as long as the rows of `x`, as columns.
Term columns_for(Call& call, const Term& x, std::string_view name, std::int64_t count) {
  const Reals values = call.reals(name);
  const std::int64_t length = std::ssize(values) / count;
  const Term vectors = table(call.composer, real, values, {count, length}, name);
  call.composer.require(x.size(1) == length, "the input has {} features, but the model has {}",
                        {x.size(1), length});
  return transpose(vectors, {1, 0});
}

Term linear_scores(Call& call, std::int64_t count) {
  const Term x = rows_of(call, real);
  const Term scores = matmul(x, columns_for(call, x, "coefficients", count));
  const Reals intercepts = call.reals("intercepts");
  if (intercepts.empty()) return scores;
  return scores + table(call.composer, real, intercepts, {count}, "intercepts");
}

Terms linear_regressor(Call& call) {
  return {transformed(linear_scores(call, call.positive("targets", 1)), transform_of(call))};
}

Terms linear_classifier(Call& call) {
  const Ints labels = class_labels(call, "classlabels_ints");
  const std::string transform = transform_of(call);
  call.ignore("multi_class");
  const bool has_one_score = labels.size() <= 2 && call.reals("intercepts").size() == 1;
  const Term scores = linear_scores(call, has_one_score ? 1 : std::ssize(labels));
  if (!has_one_score) return {label_of_best(scores, labels), transformed(scores, transform)};
  if (labels.size() == 1) return {label_by(scores > 0, {0, 1}), transformed(scores, transform)};
  return {label_by(scores > 0, labels), both_classes(scores, transform, Opposite::Complement)};
}

/// The kernel of each row with each of `count` support vectors.
Term kernel_values(Call& call, std::int64_t count) {
  const Term x = rows_of(call, real);
  const Term vectors = columns_for(call, x, "support_vectors", count);
  const std::string kernel = call.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  Reals parameters = call.reals("kernel_params");
  parameters.resize(3);
  const double gamma = parameters[0];
  if (kernel == "RBF") {
    // Expanding the square into a product would cancel the digits of features far from zero.
    const Term gaps = unsqueeze(x, 2) - vectors;
    return exp(squeeze(reduce("sum", gaps * gaps, {1}), 1) * -gamma);
  }
  const Term products = matmul(x, vectors);
  if (kernel == "LINEAR") return products;
  const Term shifted = products * gamma + parameters[1];
  return kernel == "POLY" ? elementwise("power", {shifted, parameters[2]}) : tanh(shifted);
}

/// What a machine without support vectors gives.
Term primal_scores(Call& call, std::int64_t count) {
  for (const char* unused : {"support_vectors", "kernel_type", "kernel_params"})
    call.ignore(unused);
  const Reals rho = call.reals("rho");
  if (rho.empty()) throw InvalidModel("the attribute \"rho\" is missing");
  return linear_scores(call, count) + rho[0];
}

Terms svm_regressor(Call& call) {
  transform_of(call);  // It has no effect in ONNX Runtime.
  Term scores;
  if (const std::int64_t count = call.integer("n_supports", 0); count > 0) {
    const Term kernels = kernel_values(call, count);
    scores = matmul(kernels, columns_for(call, kernels, "coefficients", 1)) +
             table(call.composer, real, call.reals("rho"), {1}, "rho");
  } else {
    scores = primal_scores(call, 1);
  }
  if (!call.flag("one_class")) return {scores};
  return {where(scores > 0, call.composer.scalar(real, 1), -1)};
}

/// The decision between each pair of classes i < j, which is positive for i. A support vector has a
/// coefficient for each class but its own.
Term pair_decisions(Call& call, const Ints& counts) {
  const auto classes = std::ssize(counts);
  const std::int64_t pairs = classes * (classes - 1) / 2;
  Ints starts{0};
  for (const std::int64_t count : counts) {
    if (count < 0 || count > max_pair_coefficients)
      throw InvalidModel(fmt::format("a class has {} support vectors", count));
    starts.push_back(starts.back() + count);
  }
  const std::int64_t vectors = starts.back();
  const Reals given = call.reals("coefficients");
  if (pairs == 0 || std::ssize(given) / (classes - 1) != vectors)
    throw InvalidModel("\"coefficients\" does not suit the classes and their support vectors");
  if (pairs > max_pair_coefficients / vectors)
    throw Unsupported("the pairs of classes times the support vectors are more than 2^28");
  Reals coefficients(vectors * pairs);
  for (std::int64_t i = 0, pair = 0; i < classes; ++i) {
    for (std::int64_t j = i + 1; j < classes; ++j, ++pair) {
      for (const auto& [own, other] : {std::pair{i, j - 1}, {j, i}}) {
        for (std::int64_t v = starts[own]; v < starts[own + 1]; ++v)
          coefficients[v * pairs + pair] = given[other * vectors + v];
      }
    }
  }
  return matmul(kernel_values(call, vectors),
                table(call.composer, real, coefficients, {vectors, pairs}, "coefficients")) +
         table(call.composer, real, call.reals("rho"), {pairs}, "rho");
}

/// From the share of i in each pair i < j, that of every class against every other.
Term against_each(const Term& shares, std::int64_t classes) {
  Ints places(classes * classes);
  for (std::int64_t i = 0, pair = 0; i < classes; ++i) {
    for (std::int64_t j = i + 1; j < classes; ++j)
      places[i * classes + j] = places[j * classes + i] = pair++;
  }
  Composer& composer = shares.composer();
  const Term square = gather(shares, reshape(table(composer, places), {classes, classes}), 1);
  const Term j = iota(composer, classes);
  const Term i = unsqueeze(j, 1);
  return where(i < j, square, where(j < i, 1 - square, 0));
}

Terms svm_classifier(Call& call) {
  const Ints labels = class_labels(call, "classlabels_ints");
  const auto classes = std::ssize(labels);
  const std::string transform = transform_of(call);
  const Ints counts = call.integers("vectors_per_class");
  const Reals slopes = call.reals("prob_a");
  const Reals offsets = call.reals("prob_b");
  if (std::ranges::all_of(counts, [](std::int64_t count) { return count == 0; })) {
    const Term scores = primal_scores(call, classes);
    Term label = label_of_best(scores, labels);
    if (classes == 2 && slopes.empty()) {
      const Term best = flatten(reduce("max", scores, {1}));
      const Reals weights = call.reals("coefficients");
      const bool has_negative = std::ranges::any_of(weights, [](double w) { return w < 0; });
      label = where(has_negative ? best > 0 : best >= 0.5, labels[1], label);
    }
    return {label, transformed(scores, transform)};
  }
  if (counts.size() != labels.size())
    throw InvalidModel("\"vectors_per_class\" does not have one entry for each class");
  const Term decisions = pair_decisions(call, counts);
  const Term wins = reduce("sum", against_each(cast(real, decisions > 0), classes), {2});
  const Term label = label_of_best(squeeze(wins, 2), labels);
  if (!slopes.empty()) {
    const Ints pairs{classes * (classes - 1) / 2};
    const Term odds = decisions * table(call.composer, real, slopes, pairs, "prob_a") +
                      table(call.composer, real, offsets, pairs, "prob_b");
    const Term shares = clip(sigmoid(-odds), 1e-7, 1 - 1e-7);
    return {label, transformed(couple_pairs(against_each(shares, classes)), transform)};
  }
  if (classes > 2) return {label, transformed(decisions, transform)};
  return {label, both_classes(decisions, transform,
                              transform == "NONE" ? Opposite::Negative : Opposite::Complement)};
}

}  // namespace

Operators linear_operators() {
  return {
      {"ai.onnx.ml.LinearClassifier", linear_classifier, "The labels are integers."},
      {"ai.onnx.ml.LinearRegressor", linear_regressor},
      {"ai.onnx.ml.SVMClassifier", svm_classifier, "The labels are integers."},
      {"ai.onnx.ml.SVMRegressor", svm_regressor},
  };
}

}  // namespace tw::onnx::ml
