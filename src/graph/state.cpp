#include "graph/state.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "graph/structure.h"
#include "ir/simplify.h"
#include "support/check.h"
#include "support/text.h"

namespace tw {
namespace {

bool contains(const Exprs& list, const Expr& item) {
  return std::ranges::any_of(list, [&](const Expr& other) { return same(other, item); });
}

/// The symbols in the shapes of the inputs that are not state.
Exprs given_symbols(const Graph& graph) {
  Exprs symbols;
  for (const ValueId input : graph.inputs()) {
    if (std::ranges::count(graph.state(), graph[input].name, &StateTensor::input) > 0) continue;
    for (const Expr& size : graph[input].shape) {
      if (!as_integer(size)) symbols.push_back(size);
    }
  }
  return symbols;
}

/// One of `given`, or a constant, that a check of the graph needs `size` to be, and for which 0
/// would not do.
std::optional<Expr> required_size(const Graph& graph, const Expr& size, const Exprs& given) {
  for (const Node& node : graph.nodes()) {
    for (const Graph& inner : node.inner_graphs) {
      if (auto found = required_size(inner, size, given)) return found;
    }
    if (!node.is("check")) continue;
    const Expr condition = node.attrs.exprs("condition")[0];
    const auto holds_at = [&](const Expr& value) {
      return can_prove(substitute(condition, {{size, value}}));
    };
    if (!uses(condition, size) || holds_at(0)) continue;
    for (const Expr& value : node.attrs.exprs("values")) {
      if ((as_integer(value) || contains(given, value)) && holds_at(value)) return value;
    }
  }
  return std::nullopt;
}

/// Where a size starts that no input shares, if each run turns it into `next`. Exporters often
/// give the state's batch a name of its own, so the graph is asked what it must be.
std::optional<Expr> starting_size(const Graph& graph, const Expr& size, const Expr& next,
                                  const Exprs& given) {
  if (as_integer(next)) return next;
  for (const Expr& symbol : given) {
    const bool is_steady = same(simplify(substitute(next, {{size, symbol}})), symbol);
    if (uses(next, symbol) && is_steady) return symbol;
  }
  const auto decides_next = [&](const Expr& symbol) { return uses(next, symbol); };
  if (same(next, size) || std::ranges::any_of(bound_symbols(graph), decides_next)) {
    if (auto required = required_size(graph, size, given)) return required;
  }
  if (same(next, size)) return std::nullopt;
  return cast(DType::Int64, 0);
}

}  // namespace

StateEnds ends_of(const Graph& graph, const StateTensor& state) {
  const std::vector<ValueId>& inputs = graph.inputs();
  const std::vector<GraphOutput>& outputs = graph.outputs();
  const auto input =
      std::ranges::find_if(inputs, [&](ValueId id) { return graph[id].name == state.input; });
  const auto output =
      std::ranges::find(outputs.rbegin(), outputs.rend(), state.output, &GraphOutput::name);
  ensure(input != inputs.end() && output != outputs.rend(), "a graph has lost a tensor of state");
  return {static_cast<std::size_t>(input - inputs.begin()),
          static_cast<std::size_t>(outputs.rend() - output - 1)};
}

std::vector<Shape> starting_shapes(const Graph& graph) {
  const Exprs given = given_symbols(graph);
  std::vector<Shape> shapes;
  ExprMap<Expr> starts;
  for (const Expr& symbol : given) starts[symbol] = symbol;
  for (const StateTensor& state : graph.state()) {
    const Shape& shape =
        shapes.emplace_back(graph[graph.inputs()[ends_of(graph, state).input]].shape);
    if (!state.initial || state.initial->shape().empty()) continue;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!as_integer(shape[axis])) starts.try_emplace(shape[axis], state.initial->shape()[axis]);
    }
  }
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const StateTensor& state = graph.state()[i];
    const Shape& next = graph[graph.outputs()[ends_of(graph, state).output].value].shape;
    for (std::size_t axis = 0; axis < next.size(); ++axis) {
      Expr& size = shapes[i][axis];
      if (as_integer(size)) continue;
      if (!starts.contains(size)) {
        const std::optional<Expr> start = starting_size(graph, size, next[axis], given);
        if (!start) {
          throw InvalidInput(
              fmt::format("no input decides the size {0} of the state {1}, and it does not grow; "
                          "pin it with --dim {2}=SIZE",
                          quote(size->name), quote(state.input), printable(size->name)));
        }
        starts[size] = *start;
      }
      size = Expr(starts.at(size));
    }
    if (state.initial && !state.initial->shape().empty())
      shapes[i] = to_shape(state.initial->shape());
  }
  return shapes;
}

}  // namespace tw
