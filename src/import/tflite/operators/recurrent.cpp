#include "import/tflite/operators.h"
#include "import/tflite/quantized.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

/// The inputs for the gates come in groups, each in the order input, forget, cell, output.
class Lstm {
 public:
  explicit Lstm(const Call& call) : call_(call), options_(call.options(Options::SequenceLstm, 6)) {
    if (!is_float(call.input(0).dtype()) && call.has_input(Norms + int{Forget})) {
      throw Unsupported("layer norms are supported only on real data");
    }
    if (options_.flag(5)) throw Unsupported("diagonal recurrent weights are not supported");
  }

  Term run() const {
    Composer& composer = call_.composer;
    const int time = options_.flag(3) ? 0 : 1;
    const Term x = ranked(call_.real(0), 3, "the input");
    Terms driven(4);
    for (int gate = call_.has_input(Weights) ? Input : Forget; gate <= Output; ++gate) {
      driven[gate] = linear(x, Weights + gate);
    }
    // The state has been declared for one size of the batch, and is all zeros.
    const auto initial = [&](int position) {
      if (!call_.input_tensor(position).is_variable) return call_.real(position);
      return full(composer, DType::Float32, {x.size(1 - time), call_.input(position).size(-1)}, 0);
    };
    const Terms results = composer.loop(x.size(time), {initial(State), initial(State + 1)},
                                        [&](const Expr& t, const Terms& state) {
                                          Terms now;
                                          for (const Term& all : driven)
                                            now.push_back(all.defined() ? take(all, time, t) : all);
                                          Terms next = step(now, state[0], state[1]);
                                          const Term y = call_.from_real(next[0]);
                                          next[0] = as_real(y, call_.output_tensor());
                                          return Iteration{next, {y}};
                                        });
    return move_axis(results[2], 0, time);
  }

 private:
  enum Gate : std::uint8_t { Input, Forget, Cell, Output };
  enum Position : std::uint8_t {
    Weights = 1,
    Recurrent = 5,
    Peepholes = 9,
    Biases = 12,
    Projection = 16,
    State = 18,
    Norms = 20
  };

  static Term as_real(const Term& x, const TensorDef& tensor) {
    return tensor.quantization.scales.empty() ? x : dequantize(x, tensor.quantization);
  }

  Term bias(int position) const {
    return as_real(call_.input(position), call_.input_tensor(position));
  }

  Term linear(const Term& x, int weights) const {
    return matmul(x, transpose(ranked(call_.real(weights), 2, "the weights"), {1, 0}));
  }

  Term limited(const Term& x, int field) const {
    const double limit = options_.real(field);
    return limit > 0 ? clip(x, -limit, limit) : x;
  }

  Terms step(const Terms& driven, const Term& hidden, const Term& old_cell) const {
    const auto sum = [&](int gate, const Term& cell) {
      Term y = driven[gate] + linear(hidden, Recurrent + gate);
      const int peephole = Peepholes + std::min(gate, 2);
      if (gate != Cell && call_.has_input(peephole)) y = y + cell * call_.real(peephole);
      if (call_.has_input(Norms + gate)) {
        y = call_.composer.apply("normalize", {y}, {{"axes", Ints{1}}, {"epsilon", 1e-8}}) *
            call_.real(Norms + gate);
      }
      return y + bias(Biases + gate);
    };
    const Activation activation = activation_at(options_, 0);
    const Term forget = sigmoid(sum(Forget, old_cell));
    const Term input = driven[Input].defined() ? sigmoid(sum(Input, old_cell)) : 1 - forget;
    const Term cell =
        limited(old_cell * forget + input * activate(sum(Cell, old_cell), activation), 1);
    Term y = sigmoid(sum(Output, cell)) * activate(cell, activation);
    if (!call_.has_input(Projection)) return {y, cell};
    y = linear(y, Projection);
    return {limited(call_.has_input(Projection + 1) ? y + bias(Projection + 1) : y, 2), cell};
  }

  const Call& call_;
  Table options_;
};

}  // namespace

Operators recurrent_operators() {
  return {
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", [](const Call& call) { return Lstm(call).run(); }},
  };
}

}  // namespace tw::tflite
