#include "driver/state.h"

#include <algorithm>
#include <map>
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

/// The axes along which `append` nodes lengthen their buffers.
std::map<BufferId, std::int64_t> find_appends(const Body& body) {
  std::map<BufferId, std::int64_t> axes;
  for (const Action& action : body.actions) {
    if (action.node.op && action.node.is("append"))
      axes[action.outputs[0].buffer] = action.node.attrs.integer("axis");
  }
  return axes;
}

}  // namespace

Names name_ports(const Graph& graph, Body& body) {
  Names names;
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  const std::vector<Shape> starts = starting_shapes(graph);
  const std::map<BufferId, std::int64_t> appends = find_appends(body);
  for (const StateTensor& state : graph.state()) {
    const auto [input, output] = ends_of(graph, state);
    const TensorType& type = body.inputs[input].type;
    names.state.push_back({describe(state.input, type),
                           describe({}, {type.dtype, starts[inputs.size()]}).shape,
                           state.initial ? repeating_bytes(*state.initial) : ""});
    if (const auto found = appends.find(body.outputs[output].buffer); found != appends.end())
      names.state.back().appended_axis = found->second;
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
