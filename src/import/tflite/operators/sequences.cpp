// What models of sound and of sequences need: spectra, recurrence, loops and branches.
#include <numbers>

#include "import/tflite/operators.h"
#include "import/tflite/quantized.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

Term reinterpret(DType type, const Term& x) {
  return elementwise("bitcast", {x}, {{"dtype", type}});
}

/// The real part is number 0, and the imaginary part number 1.
Term complex_part(const Call& call, int number) {
  if (!call.input_tensor(0).is_complex()) throw InvalidModel("the input must be complex");
  const Term bits = elementwise("shift_right", {call.input(0), 32 * number});
  return reinterpret(DType::Float32, cast(DType::UInt32, bits));
}

Term make_complex(const Term& real, const Term& imaginary) {
  const auto bits = [](const Term& x) {
    return cast(DType::UInt64, reinterpret(DType::UInt32, x));
  };
  return bits(real) | elementwise("shift_left", {bits(imaginary), 32});
}

Term magnitude(const Call& call) {
  const Term real = complex_part(call, 0);
  const Term imaginary = complex_part(call, 1);
  return sqrt(real * real + imaginary * imaginary);
}

/// The real and imaginary parts of the matrix of a Fourier transform with period `length`.
std::pair<Term, Term> waves(Composer& composer, const Expr& rows, const Expr& columns,
                            const Expr& length) {
  const Term phases = unsqueeze(iota(composer, rows), 1) * iota(composer, columns) % length;
  const Term angles = cast(DType::Float64, phases) * (-2 * std::numbers::pi) / length;
  return {cast(DType::Float32, cos(angles)), cast(DType::Float32, sin(angles))};
}

/// Of the last two axes, which are cut or filled with zeros to the given lengths.
Term real_fourier(const Call& call) {
  const Exprs lengths = call.sizes(1, 2);
  call.composer.require((lengths[0] > 0) & (lengths[1] > 0), "the lengths are {} and {}", lengths);
  Term x = call.input(0);
  for (const int axis : {-2, -1}) x = slice(x, axis, 0, min(x.size(axis), lengths[axis + 2]));
  const auto [cosines, sines] = waves(call.composer, x.size(-1), lengths[1] / 2 + 1, lengths[1]);
  const Term real = matmul(x, cosines);
  const Term imaginary = matmul(x, sines);
  if (is_constant(lengths[0], 1)) return make_complex(real, imaginary);
  const auto [c, s] = waves(call.composer, lengths[0], x.size(-2), lengths[0]);
  return make_complex(matmul(c, real) - matmul(s, imaginary),
                      matmul(c, imaginary) + matmul(s, real));
}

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

Terms inputs_from(const Call& call, int first) {
  Terms inputs;
  for (int i = first; i < std::ssize(call.inputs()); ++i) inputs.push_back(call.input(i));
  return inputs;
}

Expr truth_of(const Terms& results) {
  if (results.size() != 1) throw InvalidModel("a condition must have one output");
  return results[0].composer().read(reshape(results[0], {}))[0] != 0;
}

Terms branch(const Call& call) {
  const Table options = call.options(Options::If, 2);
  const Expr condition = truth_of({call.input(0)});
  const auto side = [&](int field) {
    return call.run_subgraph(options.integer(field), inputs_from(call, 1));
  };
  if (const auto known = as_integer(condition)) return side(*known != 0 ? 0 : 1);
  Region if_true = call.composer.region(condition, [&] { return side(0); });
  Region if_false = call.composer.region(!condition, [&] { return side(1); }, if_true.arguments);
  const auto types = [](const Graph& graph) {
    std::vector<std::pair<DType, int>> list;
    for (const GraphOutput& output : graph.outputs()) {
      list.emplace_back(graph[output.value].dtype, graph[output.value].rank());
    }
    return list;
  };
  if (types(if_true.graph) != types(if_false.graph)) {
    throw Unsupported("the results of the branches differ in type or rank");
  }
  return call.composer.branch(condition, std::move(if_true), std::move(if_false));
}

Terms loop_while(const Call& call) {
  const Table options = call.options(Options::While, 2);
  const auto proceeds = [&](const Terms& values) {
    return truth_of(call.run_subgraph(options.integer(0), values));
  };
  const Terms initial = inputs_from(call, 0);
  const Expr count = select(proceeds(initial), Expr(max_size), 0);
  return call.composer.loop(count, initial, [&](const Expr&, const Terms& carried) {
    const Terms next = call.run_subgraph(options.integer(1), carried);
    const Expr again = proceeds(next);
    if (call.composer.proves(again)) throw InvalidModel("the condition of the loop is always true");
    return Iteration{next, {}, again};
  });
}

/// A named function, such as a group norm, whose definition the file holds.
Terms composite(const Call& call) {
  return call.run_subgraph(call.op.stablehlo_options.integer(1), inputs_from(call, 0));
}

}  // namespace

Operators sequence_operators() {
  return {
      {"COMPLEX_ABS", magnitude},
      {"IF", branch},
      {"IMAG", [](const Call& call) { return complex_part(call, 1); }},
      {"REAL", [](const Call& call) { return complex_part(call, 0); }},
      {"RFFT2D", real_fourier},
      {"STABLEHLO_COMPOSITE", composite},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", [](const Call& call) { return Lstm(call).run(); }},
      {"WHILE", loop_while},
  };
}

}  // namespace tw::tflite
