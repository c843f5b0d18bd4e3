// RNN, GRU and LSTM. The products with the input are made for all steps at once, before the loop.
#include <cmath>

#include "import/composites.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/activations.h"

namespace tw::onnx {
namespace {

/// Each activation takes as many of the listed alphas and betas as it has parameters.
class ActivationReader {
 public:
  explicit ActivationReader(Call& call)
      : alphas_(call.reals("activation_alpha")), betas_(call.reals("activation_beta")) {}

  Activation read(std::string_view given) {
    return named_activation(given, [&](std::string_view name, double fallback) {
      return next(name == "alpha" ? alphas_ : betas_, fallback);
    });
  }

 private:
  static double next(Reals& list, double fallback) {
    if (list.empty()) return fallback;
    const double value = list.front();
    list.erase(list.begin());
    return value;
  }

  Reals alphas_, betas_;
};

/// The parameters of one direction.
struct Layer {
  Expr hidden;
  int direction;
  Term recurrence;  ///< [hidden, gates * hidden]
  Term bias;        ///< What is added to the product with `recurrence`: [gates * hidden].
  std::vector<Activation> activations;
  double limit;

  Term gate(const Term& all, int first, int count = 1) const {
    return slice(all, -1, hidden * first, hidden * count);
  }
  Term activate(int which, const Term& x) const {
    return activations[which](std::isinf(limit) ? x : clip(x, -limit, limit));
  }
};

/// Gives the next state from a step's share of the input product, and the state before.
using Cell = std::function<Terms(const Term& input, const Terms& state)>;

struct Network {
  int gates;
  int states;
  Names activations;
  bool splits_bias;  ///< Whether the cell adds `Layer::bias` itself.
  Cell (*cell)(Call&, const Layer&);
};

Cell plain_cell(Call& /*call*/, const Layer& layer) {
  return [&layer](const Term& input, const Terms& state) {
    return Terms{layer.activate(0, matmul(state[0], layer.recurrence) + input)};
  };
}

Cell gru_cell(Call& call, const Layer& layer) {
  const bool resets_after = call.flag("linear_before_reset");
  const Term gating = layer.gate(layer.recurrence, 0, resets_after ? 3 : 2);
  const Term proposing = layer.gate(layer.recurrence, 2);
  return [=, &layer](const Term& input, const Terms& state) {
    const Term& h = state[0];
    const Term own = matmul(h, gating) + layer.gate(layer.bias, 0, resets_after ? 3 : 2);
    const Term update = layer.activate(0, layer.gate(input, 0) + layer.gate(own, 0));
    const Term reset = layer.activate(0, layer.gate(input, 1) + layer.gate(own, 1));
    const Term memory = resets_after ? reset * layer.gate(own, 2)
                                     : matmul(reset * h, proposing) + layer.gate(layer.bias, 2);
    return Terms{(1 - update) * layer.activate(1, layer.gate(input, 2) + memory) + update * h};
  };
}

/// The gates are in the order input, output, forget, cell.
Cell lstm_cell(Call& call, const Layer& layer) {
  const bool coupled = call.flag("input_forget");
  const Term given = call.optional_input(7);
  const Term peepholes = given.defined() ? take(given, 0, layer.direction) : given;
  return [=, &layer](const Term& input, const Terms& state) {
    const Term sums = matmul(state[0], layer.recurrence) + input;
    const auto gate = [&](int which, const Term& cell) {
      const Term sum = layer.gate(sums, which);
      return layer.activate(0,
                            peepholes.defined() ? sum + layer.gate(peepholes, which) * cell : sum);
    };
    const Term admit = gate(0, state[1]);
    const Term keep = coupled ? 1 - admit : gate(2, state[1]);
    const Term cell = keep * state[1] + admit * layer.activate(1, layer.gate(sums, 3));
    return Terms{gate(1, cell) * layer.activations[2](cell), cell};
  };
}

/// Gives the last states, then every step's output. Past a sequence's length its state stands
/// still and its output is zero.
Terms run_steps(const Term& inputs, const Terms& initial, const Term& lengths, bool reverse,
                const Cell& cell) {
  const Expr steps = inputs.size(0);
  Terms results =
      inputs.composer().loop(steps, initial, [&](const Expr& index, const Terms& state) {
        const Expr step = reverse ? steps - 1 - index : index;
        Terms next = cell(take(inputs, 0, step), state);
        if (!lengths.defined()) return Iteration{next, {next[0]}};
        const Term active = lengths > step;
        const Term output = where(active, next[0], 0);
        for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(active, next[i], state[i]);
        return Iteration{next, {output}};
      });
  for (std::size_t i = 0; lengths.defined() && i < initial.size(); ++i)
    results[i] = where(lengths > 0, results[i], 0);
  if (reverse) results.back() = flip(results.back(), 0);
  return results;
}

Terms recur(Call& call, const Network& network) {
  Composer& composer = call.composer;
  const bool batch_first = call.flag("layout");
  const auto time_first = [&](const Term& x) { return batch_first ? move_axis(x, 1, 0) : x; };
  const Term x = time_first(ranked(call.input(0), 3, "the input"));
  const std::string direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const Expr hidden =
      call.has("hidden_size") ? Expr(call.positive("hidden_size")) : call.input(2).size(-1);
  const Expr width = hidden * network.gates;
  const Term weights = shaped(call.input(1), {directions, width, x.size(2)}, "W");
  const Term recurrences = shaped(call.input(2), {directions, width, hidden}, "R");
  const auto or_zeros = [&](const Term& given, const Shape& shape, const std::string& role) {
    return given.defined() ? shaped(given, shape, role) : full(composer, x.dtype(), shape, 0);
  };
  const Term biases = or_zeros(call.optional_input(3), {directions, 2 * width}, "B");
  Term lengths = call.optional_input(4);
  if (lengths.defined()) lengths = unsqueeze(shaped(lengths, {x.size(1)}, "sequence_lens"), 1);
  const Names names = call.texts("activations");
  const std::size_t count = network.activations.size();
  if (!names.empty() && names.size() < count * directions)
    throw InvalidModel("there are too few activations");
  ActivationReader reader(call);

  std::vector<Terms> outputs(1 + network.states);
  for (int d = 0; d < directions; ++d) {
    const Term bias = take(biases, 0, d);
    Layer layer{hidden,
                d,
                transpose(take(recurrences, 0, d), {1, 0}),
                slice(bias, 0, width, width),
                {},
                call.real("clip", HUGE_VAL)};
    for (std::size_t i = 0; i < count; ++i) {
      layer.activations.push_back(
          reader.read(names.empty() ? network.activations[i] : names[d * count + i]));
    }
    const Term first_bias = slice(bias, 0, 0, width);
    const Term inputs = matmul(x, transpose(take(weights, 0, d), {1, 0})) +
                        (network.splits_bias ? first_bias : first_bias + layer.bias);
    Terms initial;
    for (int i = 0; i < network.states; ++i) {
      const Term given = call.optional_input(5 + i);
      initial.push_back(take(or_zeros(given.defined() ? time_first(given) : given,
                                      {directions, x.size(1), hidden}, "the initial state"),
                             0, d));
    }
    const Terms results = run_steps(inputs, initial, lengths, d == 1 || direction == "reverse",
                                    network.cell(call, layer));
    outputs[0].push_back(unsqueeze(results.back(), 1));
    for (int i = 0; i < network.states; ++i) outputs[1 + i].push_back(unsqueeze(results[i], 0));
  }
  Terms results = {move_axis(concat(outputs[0], 1), 2, batch_first ? 0 : 2)};
  for (int i = 1; i <= network.states; ++i) results.push_back(time_first(concat(outputs[i], 0)));
  return results;
}

Converter recurrent(Network network) {
  return widened([network = std::move(network)](Call& call) { return recur(call, network); });
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU", recurrent({3, 1, {"sigmoid", "tanh"}, true, gru_cell})},
      {"LSTM", recurrent({4, 2, {"sigmoid", "tanh", "tanh"}, false, lstm_cell})},
      {"RNN", recurrent({1, 1, {"tanh"}, false, plain_cell})},
  };
}

}  // namespace tw::onnx
