#include "driver/state.h"

#include <algorithm>
#include <numeric>

#include "graph/state.h"
#include "support/text.h"

namespace tw {
namespace {

/// Returns the positions of the ports that are not moved.
std::vector<std::size_t> move_to_end(std::vector<Port>& ports,
                                     const std::vector<std::size_t>& moved) {
  std::vector<std::size_t> others(ports.size());
  std::iota(others.begin(), others.end(), 0);
  std::erase_if(others, [&](std::size_t i) { return std::ranges::count(moved, i) > 0; });
  std::vector<Port> ordered;
  for (const std::size_t i : others) ordered.push_back(ports[i]);
  for (const std::size_t i : moved) ordered.push_back(ports[i]);
  ports = std::move(ordered);
  return others;
}

/// The bytes of one element if all are alike, and otherwise of them all.
std::string repeating_bytes(const Array& array) {
  const std::string_view bytes = bytes_text(array);
  const std::size_t size = size_of(array.dtype());
  const bool repeats = bytes.size() > size && bytes.starts_with(bytes.substr(size));
  return std::string(repeats ? bytes.substr(0, size) : bytes);
}

}  // namespace

Names name_ports(const Graph& graph, Body& body) {
  Names names;
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  const std::vector<Shape> starts = starting_shapes(graph);
  for (const StateTensor& state : graph.state()) {
    const auto [input, output] = ends_of(graph, state);
    const TensorType& type = body.inputs[input].type;
    names.state.push_back({describe(state.input, type),
                           describe({}, {type.dtype, starts[inputs.size()]}).shape,
                           state.initial ? repeating_bytes(*state.initial) : ""});
    inputs.push_back(input);
    outputs.push_back(output);
  }
  for (const std::size_t i : move_to_end(body.inputs, inputs))
    names.inputs.push_back(graph[graph.inputs()[i]].name);
  for (const std::size_t i : move_to_end(body.outputs, outputs))
    names.outputs.push_back(graph.outputs()[i].name);
  return names;
}

}  // namespace tw
