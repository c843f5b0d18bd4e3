#include "import/onnx/operators/activations.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "import/composites.h"
#include "import/onnx/operators.h"
#include "support/text.h"

namespace tw::onnx {
namespace {

Converter activation(Term (*function)(Call&, const Term&)) {
  return widened([function](Call& call) { return Terms{function(call, call.input(0))}; });
}

Terms clip_between(Call& call) {
  const Term x = call.input(0);
  const auto bound = [&](std::string_view name, int position) {
    if (call.opset < 11)
      return call.has(name) ? call.composer.scalar(x.dtype(), call.real(name)) : Term();
    const Term given = call.optional_input(position);
    return given.defined() ? call.one(given) : given;
  };
  const Term low = bound("min", 1);
  const Term high = bound("max", 2);
  if (low.defined()) return {high.defined() ? clip(x, low, high) : maximum(x, low)};
  return {high.defined() ? minimum(x, high) : x};
}

Term celu(Call& call, const Term& x) {
  const double alpha = call.real("alpha", 1);
  return relu(x) + minimum((exp(x / alpha) - 1) * alpha, 0);
}

/// Before opset 7, a list of slopes has one for each channel.
Term prelu(Call& call, const Term& x) {
  const Term slope = call.input(1);
  if (call.opset >= 7 || slope.rank() == 0 || slope.rank() >= x.rank()) return leaky_relu(x, slope);
  Shape shape = slope.shape();
  shape.resize(x.rank() - 1, 1);
  return leaky_relu(x, reshape(slope, shape));
}

constexpr double selu_alpha = 1.67326319217681884765625;
constexpr double selu_gamma = 1.05070102214813232421875;

Term selu(Call& call, const Term& x) {
  return elu(x, call.real("alpha", selu_alpha)) * call.real("gamma", selu_gamma);
}

struct NamedActivation {
  std::string_view name;
  std::vector<std::pair<std::string_view, double>> parameters;  ///< With their defaults.
  Term (*formula)(const Term&, const Reals&);
};

const std::vector<NamedActivation>& named_activations() {
  using X = const Term&;
  using P = const Reals&;
  static const std::vector<NamedActivation> table = {
      {"affine", {{"alpha", 1}, {"beta", 0}}, [](X x, P p) { return x * p[0] + p[1]; }},
      {"clip",
       {{"alpha", -HUGE_VAL}, {"beta", HUGE_VAL}},
       [](X x, P p) { return clip(x, p[0], p[1]); }},
      {"elu", {{"alpha", 1}}, [](X x, P p) { return elu(x, p[0]); }},
      {"hardsigmoid",
       {{"alpha", 0.2}, {"beta", 0.5}},
       [](X x, P p) { return hard_sigmoid(x, p[0], p[1]); }},
      {"hardswish", {}, [](X x, P) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }},
      {"leakyrelu", {{"alpha", 0.01}}, [](X x, P p) { return leaky_relu(x, p[0]); }},
      {"parametricsoftplus",
       {{"alpha", 1}, {"beta", 1}},
       [](X x, P p) { return softplus(x * p[1]) * p[0]; }},
      {"relu", {}, [](X x, P) { return relu(x); }},
      {"scaledtanh", {{"alpha", 1}, {"beta", 1}}, [](X x, P p) { return tanh(x * p[1]) * p[0]; }},
      {"selu",
       {{"alpha", selu_alpha}, {"gamma", selu_gamma}},
       [](X x, P p) { return elu(x, p[0]) * p[1]; }},
      {"sigmoid", {}, [](X x, P) { return sigmoid(x); }},
      {"softplus", {}, [](X x, P) { return softplus(x); }},
      {"softsign", {}, [](X x, P) { return softsign(x); }},
      {"tanh", {}, [](X x, P) { return tanh(x); }},
      {"thresholdedrelu", {{"alpha", 1}}, [](X x, P p) { return thresholded_relu(x, p[0]); }},
  };
  return table;
}

Term shrink(Call& call, const Term& x) {
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  const Term real = is_float(x.dtype()) ? x : cast(DType::Float64, x);
  const Term shrunk = where(real < -limit, real + bias, where(real > limit, real - bias, 0));
  return is_float(x.dtype()) ? shrunk : cast(x.dtype(), cast(DType::Int64, shrunk));
}

Terms dropout(Call& call) {
  const Term x = call.input(0);
  call.ignore("seed");
  call.ignore("ratio");
  const Term ratio = call.optional_input(1);
  if (Term drops = call.optional_input(2); drops.defined()) {
    if (ratio.defined()) drops = call.one(drops) & not_equal(call.one(ratio), 0);
    if (call.fixed_integers(cast(DType::Int64, call.one(drops)), "whether it trains")[0] != 0) {
      throw Unsupported("training is not supported; export the model in evaluation mode");
    }
  }
  if (!call.wants_output(1)) return {x};
  return {x, full(call.composer, call.opset < 10 ? x.dtype() : DType::Bool, x.shape(), 1)};
}

}  // namespace

Term softplus(const Term& x) {
  // log(1 + u) is scaled by u over what remains of it in 1 + u, which undoes that rounding.
  const Term u = exp(-abs(x));
  const Term sum = u + 1;
  return relu(x) + where(equal(sum, 1), u, log(sum) * u / (sum - 1));
}

Activation named_activation(std::string_view name, const ActivationParameters& parameter) {
  std::string key(name);
  std::ranges::transform(key, key.begin(), [](unsigned char c) { return std::tolower(c); });
  const auto row = std::ranges::find(named_activations(), key, &NamedActivation::name);
  if (row == named_activations().end())
    throw Unsupported(fmt::format("the activation {} is not supported", quote(name)));
  Reals values;
  for (const auto& [which, fallback] : row->parameters)
    values.push_back(parameter(which, fallback));
  return [formula = row->formula, values](const Term& x) { return formula(x, values); };
}

Operators activation_operators() {
  using X = const Term&;
  return {
      {"Celu", activation(celu)},
      {"Clip", clip_between},
      {"Dropout", dropout, "Not in training mode, unless the ratio is 0."},
      {"Elu", activation([](Call& call, X x) { return elu(x, call.real("alpha", 1)); })},
      {"Gelu", activation([](Call& call, X x) {
         return gelu(x, call.choice("approximate", {"none", "tanh"}) == "tanh");
       })},
      {"HardSigmoid", activation([](Call& call, X x) {
         return hard_sigmoid(x, call.real("alpha", 0.2), call.real("beta", 0.5));
       })},
      {"HardSwish", activation([](Call&, X x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); })},
      {"LeakyRelu",
       activation([](Call& call, X x) { return leaky_relu(x, call.real("alpha", 0.01)); })},
      {"Mish", activation([](Call&, X x) { return x * tanh(softplus(x)); })},
      {"PRelu", activation(prelu)},
      {"Selu", activation(selu)},
      {"Shrink", activation(shrink)},
      {"Softplus", activation([](Call&, X x) { return softplus(x); })},
      {"Softsign", activation([](Call&, X x) { return softsign(x); })},
      {"Swish", activation([](Call& call, X x) { return x * sigmoid(x * call.real("alpha", 1)); })},
      {"ThresholdedRelu",
       activation([](Call& call, X x) { return thresholded_relu(x, call.real("alpha", 1)); })},
  };
}

}  // namespace tw::onnx
