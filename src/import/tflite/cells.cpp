#include "import/tflite/cells.h"

#include "ops/quantized.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

bool is_hybrid(const Call& call, int weights) {
  return is_float(call.input(0).dtype()) && call.input_tensor(weights).is_quantized() &&
         size_of(call.input(weights).dtype()) == 1;
}

/// Old converters call the signed bytes of these operators' weights `uint8`.
Term signed_bytes(const Call& call, int weights) {
  if (size_of(call.input(weights).dtype()) != 1) throw Unsupported("the weights must be bytes");
  return cast(DType::Int8, call.input(weights));
}

Term scales(const Call& call, int weights) {
  const Quantization& quantization = call.input_tensor(weights).quantization;
  if (quantization.scales.size() > 1 && quantization.axis != 0) {
    throw Unsupported("the scales of the weights must go with their rows");
  }
  return channel_values(call.composer, DType::Float32, quantization.scales);
}

Term transposed(const Term& weights) {
  return transpose(ranked(weights, 2, "the weights"), {1, 0});
}

Term limited(const Term& x, double limit) { return limit > 0 ? clip(x, -limit, limit) : x; }

class RealStep {
 public:
  RealStep(const Call& call, const Lstm& lstm) : call_(call), lstm_(lstm) {}

  Terms operator()(const Terms& driven, const Terms& state) const {
    const Term hidden = real_state(state[0], lstm_.state);
    const Term old_cell = real_state(state[1], lstm_.state + 1);
    const auto gate = [&](int which, const Term& cell) {
      return sum(which, driven[which], hidden, cell);
    };
    const Term forget = sigmoid(gate(ForgetGate, old_cell));
    const Term input =
        driven[InputGate].defined() ? sigmoid(gate(InputGate, old_cell)) : 1 - forget;
    const Term news = activate(gate(CellGate, old_cell), lstm_.activation);
    const Term cell = limited(old_cell * forget + input * news, lstm_.cell_limit);
    Term y = sigmoid(gate(OutputGate, cell)) * activate(cell, lstm_.activation);
    if (call_.has_input(lstm_.projection())) {
      y = linear(call_, y, lstm_.projection(), lstm_.range);
      if (call_.has_input(lstm_.projection_bias()))
        y = y + real_weights(call_, lstm_.projection_bias());
      y = limited(y, lstm_.output_limit);
    }
    return {stored_state(y, lstm_.state), stored_state(cell, lstm_.state + 1)};
  }

 private:
  Term real_state(const Term& x, int position) const {
    const TensorDef& tensor = call_.input_tensor(position);
    return tensor.is_quantized() ? dequantize(x, tensor.quantization) : x;
  }

  Term stored_state(const Term& x, int position) const {
    const TensorDef& tensor = call_.input_tensor(position);
    return tensor.is_quantized() ? quantize(x, tensor) : x;
  }

  Term sum(int gate, const Term& driven, const Term& hidden, const Term& cell) const {
    const int recurrent = lstm_.recurrent() + gate;
    const bool is_diagonal = call_.input(recurrent).rank() == 1;
    Term y = driven + (is_diagonal ? hidden * real_weights(call_, recurrent)
                                   : linear(call_, hidden, recurrent, lstm_.range));
    if (call_.has_input(lstm_.peephole(gate)))
      y = y + cell * real_weights(call_, lstm_.peephole(gate));
    if (call_.has_input(lstm_.norms + gate)) {
      y = call_.composer.apply("normalize", {y}, {{"axes", Ints{1}}, {"epsilon", 1e-8}}) *
          real_weights(call_, lstm_.norms + gate);
    }
    return y + real_weights(call_, lstm_.biases() + gate);
  }

  const Call& call_;
  Lstm lstm_;
};

}  // namespace

std::vector<std::pair<int, Expr>> Lstm::state_of(const Call& call) const {
  return {{state, call.input(recurrent() + OutputGate).size(-1)},
          {state + 1, call.input(weights + OutputGate).size(0)}};
}

Cell real_lstm(const Call& call, const Lstm& lstm, const Sequence& x) {
  if (!is_float(call.input(0).dtype()) && call.has_input(lstm.norms + ForgetGate)) {
    throw Unsupported("layer norms need real data, or 8-bit data and a 16-bit cell");
  }
  Terms driven(4);
  for (int gate = call.has_input(lstm.weights) ? InputGate : ForgetGate; gate <= OutputGate;
       ++gate) {
    driven[gate] = linear(call, x.data, lstm.weights + gate, lstm.range);
    if (x.extra.defined())
      driven[gate] = driven[gate] + linear(call, x.extra, lstm.extra_weights + gate, lstm.range);
  }
  return {driven, lstm.state_of(call), RealStep(call, lstm)};
}

Term real_weights(const Call& call, int position) {
  const Term& weights = call.input(position);
  const Quantization& quantization = call.input_tensor(position).quantization;
  if (is_hybrid(call, position)) {
    return cast(DType::Float32, signed_bytes(call, position)) *
           along_axis(scales(call, position), 0, weights.rank());
  }
  return quantization.scales.empty() ? weights : dequantize(weights, quantization);
}

Term linear(const Call& call, const Term& x, int weights, Range range) {
  if (!is_hybrid(call, weights)) return matmul(x, transposed(real_weights(call, weights)));
  const Shape rows = part(x.shape(), 0, resolve_axis(-1, x.rank()));
  const auto [levels, zero, scale] = quantize_rows(reshape(x, {product(rows), x.size(-1)}), range);
  const Term sums = quantized_matmul(levels, transposed(signed_bytes(call, weights)), zero);
  const Term y = cast(DType::Float32, sums) * (scale * scales(call, weights));
  return reshape(y, joined(rows, {y.size(-1)}));
}

Term integer_linear(const Call& call, const Term& x, std::int64_t zero_point, int weights) {
  return quantized_matmul(x, transposed(signed_bytes(call, weights)),
                          call.composer.scalar(x.dtype(), zero_point));
}

float scale_of(const Call& call, int position) {
  return static_cast<float>(call.input_tensor(position).quantization.scale());
}

}  // namespace tw::tflite
