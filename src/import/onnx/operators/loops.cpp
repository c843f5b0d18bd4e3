#include <fmt/format.h>

#include "import/onnx/operators.h"
#include "import/onnx/operators/sequences.h"

namespace tw::onnx {
namespace {

/// Divides the body's outputs, after the first `skipped`, into carried and stacked ones.
DataIteration divide(const Data& outputs, std::ptrdiff_t skipped, std::ptrdiff_t carried) {
  if (std::ssize(outputs) < skipped + carried) {
    throw InvalidModel(
        fmt::format("the body has {} outputs but needs {}", outputs.size(), skipped + carried));
  }
  const auto stacked = outputs.begin() + skipped + carried;
  return {{outputs.begin() + skipped, stacked}, as_tensors({stacked, outputs.end()})};
}

/// The entry of a list that is all zeros where it is left out.
std::int64_t entry(const Ints& list, std::size_t position) {
  if (list.empty()) return 0;
  if (position >= list.size()) throw InvalidModel("a list of axes or directions is too short");
  return list[position];
}

Terms scan_sequence(Call& call, const Terms& inputs) {
  const std::int64_t scanned = call.positive("num_scan_inputs");
  if (scanned > std::ssize(inputs)) throw InvalidModel("there are too few inputs to scan");
  const Terms state(inputs.begin(), inputs.end() - scanned);
  const Ints axes = call.integers("scan_input_axes");
  const Ints directions = call.integers(call.opset < 9 ? "directions" : "scan_input_directions");
  const Expr length = inputs[state.size()].size(entry(axes, 0));
  for (int i = 1; i < scanned; ++i) {
    const Expr& other = inputs[state.size() + i].size(entry(axes, i));
    call.composer.require(other == length, "the sequences have the lengths {} and {}",
                          {length, other});
  }
  Terms results = call.composer.loop(length, state, [&](const Expr& step, Terms arguments) {
    for (int i = 0; i < scanned; ++i) {
      const Expr index = entry(directions, i) != 0 ? length - 1 - step : step;
      arguments.push_back(take(inputs[state.size() + i], entry(axes, i), index));
    }
    const Terms outputs = call.run_subgraph(call.graph("body"), arguments);
    const DataIteration parts = divide(as_data(outputs), 0, std::ssize(state));
    return Iteration{as_tensors(parts.carried), parts.stacked};
  });
  const Ints output_axes = call.integers("scan_output_axes");
  const Ints output_directions = call.integers("scan_output_directions");
  for (std::size_t i = 0; state.size() + i < results.size(); ++i) {
    Term& stack = results[state.size() + i];
    stack = move_axis(entry(output_directions, i) != 0 ? flip(stack, 0) : stack, 0,
                      entry(output_axes, i));
  }
  return results;
}

Terms scan(Call& call) {
  if (call.opset >= 9) return scan_sequence(call, call.inputs());
  if (call.optional_input(0).defined()) throw Unsupported("sequence lengths are not supported");
  // In opset 8 every tensor has a batch axis in front.
  return call.composer.loop(call.input(1).size(0), {}, [&](const Expr& sample, const Terms&) {
    Terms inputs;
    for (const Term& input : call.inputs(1)) inputs.push_back(take(input, 0, sample));
    return Iteration{{}, scan_sequence(call, inputs)};
  });
}

}  // namespace

Data convert_loop(const DataCall& node) {
  Call& call = node.call;
  Composer& composer = call.composer;
  const Term trips = call.optional_input(0);
  const Term starts = call.optional_input(1);
  Expr count = trips.defined() ? max(call.read_one(trips), 0) : Expr(max_size);
  if (starts.defined()) count = select(call.read_one(starts) != 0, count, 0);
  Data initial;
  for (std::size_t i = 2; i < node.inputs.size(); ++i) initial.push_back(node.input(i));
  return loop_over(composer, count, initial, [&](const Expr& index, const Data& carried) {
    Data inputs = {composer.scalar(DType::Int64, index), composer.scalar(DType::Bool, true)};
    // A body may declare these two as vectors of one element, and then gets them so.
    const std::vector<ValueInfo>& declared = call.graph("body").inputs;
    for (std::size_t i = 0; i < std::min(inputs.size(), declared.size()); ++i) {
      const auto& shape = declared[i].shape;
      if (shape && shape->size() == 1) inputs[i] = unsqueeze(inputs[i].tensor, 0);
    }
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Data outputs = node.run_subgraph(call.graph("body"), inputs);
    DataIteration iteration = divide(outputs, 1, std::ssize(carried));
    iteration.proceed = call.read_one(as_tensors({outputs[0]})[0]) != 0;
    if (!trips.defined() && composer.proves(iteration.proceed)) {
      throw InvalidModel("the loop has no trip count and its condition is always true");
    }
    return iteration;
  });
}

Operators loop_operators() { return {{"Scan", scan, "No `sequence_lens` in opset 8."}}; }

}  // namespace tw::onnx
