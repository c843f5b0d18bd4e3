// Operators that keep their state in variable tensors.
#include <fmt/format.h>

#include "import/tflite/cells.h"
#include "import/tflite/operators.h"
#include "import/tflite/schema.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

Range range_of(const auto& options) {
  return options.is_asymmetric() ? Range::Asymmetric : Range::Symmetric;
}

int time_axis(bool is_time_major) { return is_time_major ? 0 : 1; }

/// Runs a cell along the `time` axis of a sequence, keeps its last state, and gives its outputs.
Term unroll(const Call& call, const Cell& cell, int time, bool backwards = false) {
  const Term& any = cell.driven.back();
  const Expr steps = any.size(time);
  Terms initial;
  for (const auto& [position, width] : cell.state) {
    initial.push_back(call.state(position, any.size(1 - time), width));
  }
  const Terms results = call.composer.loop(steps, initial, [&](const Expr& t, const Terms& state) {
    Terms now;
    for (const Term& all : cell.driven) {
      now.push_back(all.defined() ? take(all, time, backwards ? steps - 1 - t : t) : all);
    }
    const Terms next = cell.step(now, state);
    return Iteration{next, {next[0]}};
  });
  for (std::size_t i = 0; i < initial.size(); ++i) call.keep(cell.state[i].first, results[i]);
  return move_axis(backwards ? flip(results.back(), 0) : results.back(), 0, time);
}

/// `cell` makes that of the forward direction, 0, or of the backward one. Further data without
/// weights of its own is the backward direction's data.
Terms both_ways(const Call& call, int time, bool merges, int extra, bool extra_has_weights,
                const std::function<Cell(int direction, const Sequence&)>& cell) {
  if (!is_float(call.input(0).dtype())) throw Unsupported("only real data is supported");
  Sequence x{ranked(call.input(0), 3, "the input")};
  const Term other = call.has_input(extra) ? ranked(call.input(extra), 3, "the input") : Term();
  if (extra_has_weights) x.extra = other;
  const Term forwards = unroll(call, cell(0, x), time);
  if (!extra_has_weights && other.defined()) x.data = other;
  const Terms outputs{forwards, unroll(call, cell(1, x), time, true)};
  return merges ? Terms{concat(outputs, 2)} : outputs;
}

/// The weights, recurrent weights, bias and state are the inputs from `first` on.
Cell rnn_cell(const Call& call, const Sequence& x, Activation activation, Range range,
              int first = 1, int extra_weights = 0) {
  if (!is_float(x.data.dtype())) throw Unsupported("only real data is supported");
  Term driven = linear(call, x.data, first, range) + call.input(first + 2);
  if (x.extra.defined()) driven = driven + linear(call, x.extra, extra_weights, range);
  return {
      {driven}, {{first + 3, driven.size(-1)}}, [=, &call](const Terms& now, const Terms& state) {
        return Terms{activate(now[0] + linear(call, state[0], first + 1, range), activation)};
      }};
}

Term rnn(const Call& call) {
  const auto& options = options_of<schema::Rnn>(call.op);
  const Term x = unsqueeze(ranked(call.input(0), 2, "the input"), 0);
  const Cell cell = rnn_cell(call, {x}, to_activation(options.activation()), range_of(options));
  return squeeze(unroll(call, cell, 0), 0);
}

Term sequence_rnn(const Call& call) {
  const auto& options = options_of<schema::SequenceRnn>(call.op);
  const Term x = ranked(call.input(0), 3, "the input");
  const Cell cell = rnn_cell(call, {x}, to_activation(options.activation()), range_of(options));
  return unroll(call, cell, time_axis(options.is_time_major()));
}

Terms bidirectional_rnn(const Call& call) {
  const auto& options = options_of<schema::BidirectionalRnn>(call.op);
  return both_ways(call, time_axis(options.is_time_major()), options.merges(), 9,
                   call.has_input(10), [&](int direction, const Sequence& x) {
                     return rnn_cell(call, x, to_activation(options.activation()),
                                     range_of(options), 1 + 4 * direction, 10 + direction);
                   });
}

Lstm lstm_of(const auto& options) {
  return {.activation = to_activation(options.activation()),
          .cell_limit = options.cell_limit(),
          .output_limit = options.output_limit(),
          .range = range_of(options)};
}

Term one_way_lstm(const Call& call, Lstm lstm, const Shape& shape, int time) {
  lstm.norms = 20;
  const bool is_integer = call.input(0).dtype() == DType::Int8 &&
                          call.input(lstm.state + 1).dtype() == DType::Int16 &&
                          call.op.intermediates.size() == 5;
  const Cell cell = is_integer ? integer_lstm(call, lstm, reshape(call.input(0), shape))
                               : real_lstm(call, lstm, {reshape(call.real(0), shape)});
  return unroll(call, cell, time);
}

Term sequence_lstm(const Call& call) {
  const auto& options = options_of<schema::SequenceLstm>(call.op);
  return one_way_lstm(call, lstm_of(options), ranked(call.input(0), 3, "the input").shape(),
                      time_axis(options.is_time_major()));
}

Terms bidirectional_lstm(const Call& call) {
  const auto& options = options_of<schema::BidirectionalLstm>(call.op);
  const int time = time_axis(options.is_time_major());
  return both_ways(call, time, options.merges(), 39, call.has_input(40 + ForgetGate),
                   [&](int direction, const Sequence& x) {
                     Lstm lstm = lstm_of(options);
                     lstm.weights = 1 + 17 * direction;
                     lstm.state = 35 + 2 * direction;
                     lstm.extra_weights = 40 + 4 * direction;
                     return real_lstm(call, lstm, x);
                   });
}

/// One product gives all the gates. The last two results are its operand and its sums.
Terms basic_lstm(const Call& call) {
  const Term x = ranked(call.input(0), 2, "the input");
  if (!is_float(x.dtype())) throw Unsupported("the basic kernel is supported only on real data");
  const Expr width = call.input(4).size(-1);
  const Term both = concat({x, call.state(1, x.size(0), width)}, 1);
  const Term sums = linear(call, both, 2, Range::Symmetric) + call.input(3);
  const auto gate = [&](int index) { return slice(sums, 1, width * index, width); };
  const Term cell =
      sigmoid(gate(0)) * tanh(gate(1)) + sigmoid(gate(2)) * call.state(4, x.size(0), width);
  const Term y = sigmoid(gate(3)) * tanh(cell);
  call.keep(1, y);
  call.keep(4, cell);
  return {y, cell, both, sums};
}

Terms lstm(const Call& call) {
  const auto& options = options_of<schema::Lstm>(call.op);
  if (options.is_basic()) return basic_lstm(call);
  const Term x = ranked(call.input(0), 2, "the input");
  return {squeeze(one_way_lstm(call, lstm_of(options), joined({1}, x.shape()), 0), 0)};
}

/// Each filter remembers its last products with the data, and weighs them by their age. A unit
/// sums `rank` filters.
Term svdf(const Call& call) {
  enum Position : std::uint8_t { Data, FeatureWeights, TimeWeights, Bias, State };
  const auto& options = options_of<schema::Svdf>(call.op);
  const Term x = ranked(call.input(Data), 2, "the input");
  const Shape sizes = ranked(call.input(TimeWeights), 2, "the weights").shape();
  const std::int64_t filters = call.composer.fixed("the number of filters", sizes[0]);
  const std::int64_t rank = options.rank();
  if (rank < 1 || filters % rank != 0) {
    throw InvalidModel(fmt::format("{} filters cannot have the rank {}", filters, rank));
  }
  const Expr& batch = x.size(0);
  const auto remember = [&](const Term& newest) {
    const Term old = reshape(call.state(State, batch, product(sizes)), joined({batch}, sizes));
    const Term memory = concat({slice(old, 2, 1, sizes[1] - 1), unsqueeze(newest, 2)}, 2);
    call.keep(State, reshape(memory, {batch, product(sizes)}));
    return memory;
  };
  const auto weigh = [&](const Term& memory, const Term& weights) {
    const Shape units{filters / rank, sizes[1] * rank};
    const Term products = reshape(memory, joined({batch}, units)) * reshape(weights, units);
    const Term sums = squeeze(reduce("sum", products, {2}), 2);
    return call.has_input(Bias) ? sums + call.input(Bias) : sums;
  };
  if (is_float(x.dtype())) {
    const Term memory = remember(linear(call, x, FeatureWeights, range_of(options)));
    return activate(weigh(memory, real_weights(call, TimeWeights)),
                    to_activation(options.activation()));
  }
  const TensorDef& state = call.input_tensor(State);
  const Term features =
      integer_linear(call, x, call.input_tensor(Data).quantization.zero_point(), FeatureWeights);
  const float into_state =
      scale_of(call, Data) * scale_of(call, FeatureWeights) / scale_of(call, State);
  const float out_of_state = scale_of(call, State) * scale_of(call, TimeWeights) /
                             static_cast<float>(call.output_tensor().quantization.scale());
  const Term memory = remember(requantize(features, Reals{into_state}, levels_of(state)));
  const Term sums =
      weigh(centered(memory, state.quantization), cast(DType::Int32, call.input(TimeWeights)));
  // LiteRT leaves the activation to the range of the output.
  return requantize(sums, Reals{out_of_state}, levels_of(call.output_tensor()));
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm},
      {"BIDIRECTIONAL_SEQUENCE_RNN", bidirectional_rnn},
      {"LSTM", lstm},
      {"RNN", rnn},
      {"SVDF", svdf},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_lstm},
      {"UNIDIRECTIONAL_SEQUENCE_RNN", sequence_rnn},
  };
}

}  // namespace tw::tflite
