#include "import/pair_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include "graph/state.h"
#include "support/check.h"
#include "support/suggest.h"
#include "support/text.h"

namespace tw {
namespace {

using Texts = std::vector<std::string_view>;

/// What each `*` of the pattern stands for in the name. Each but the last takes as little as it
/// can.
std::optional<Texts> match(std::string_view pattern, std::string_view name) {
  const std::size_t star = pattern.find('*');
  if (star == std::string_view::npos)
    return pattern == name ? std::optional(Texts()) : std::nullopt;
  if (!name.starts_with(pattern.substr(0, star))) return std::nullopt;
  name.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  const std::string_view literal = pattern.substr(0, pattern.find('*'));
  const std::size_t length = literal == pattern ? name.rfind(literal) : name.find(literal);
  if (length == std::string_view::npos) return std::nullopt;
  std::optional<Texts> texts = match(pattern, name.substr(length));
  if (texts) texts->insert(texts->begin(), name.substr(0, length));
  return texts;
}

std::string spell(std::string_view pattern, const Texts& texts) {
  std::string name;
  auto text = texts.begin();
  for (const char letter : pattern) name += letter == '*' ? *text++ : std::string_view(&letter, 1);
  return name;
}

void check_types(const Graph& graph, const StateTensor& state) {
  const auto [input, output] = ends_of(graph, state);
  const TensorType& type = graph[graph.inputs()[input]];
  const auto check = [&](const TensorType& other, const std::string& role) {
    const auto may_agree = [](const Expr& a, const Expr& b) {
      return !as_integer(a) || !as_integer(b) || same(a, b);
    };
    if (type.dtype == other.dtype && std::ranges::equal(type.shape, other.shape, may_agree)) return;
    throw InvalidInput(fmt::format("the input {} is {}, but {} is {}", quote(state.input),
                                   to_string(type), role, to_string(other)));
  };
  check(graph[graph.outputs()[output].value], "the output " + quote(state.output));
  if (state.initial)
    check({state.initial->dtype(), to_shape(state.initial->shape())}, "its initial value");
}

void add_pair(Graph& graph, StateTensor state) {
  for (const StateTensor& other : graph.state()) {
    if (other.input == state.input && other.output == state.output) return;
    if (other.input != state.input && other.output != state.output) continue;
    throw InvalidInput(
        fmt::format("{} is paired with {} already", quote(other.input), quote(other.output)));
  }
  std::vector<std::string> outputs;
  for (const GraphOutput& output : graph.outputs()) outputs.push_back(output.name);
  if (std::ranges::count(outputs, state.output) == 0) {
    throw InvalidInput(fmt::format("the model has no output {}{}", quote(state.output),
                                   did_you_mean(state.output, outputs)));
  }
  check_types(graph, state);
  graph.add_state(std::move(state));
}

void add_pairs(Graph& graph, const std::string& inputs, const std::string& outputs,
               const std::map<std::string, Array>& initial) {
  if (std::ranges::count(inputs, '*') != std::ranges::count(outputs, '*')) {
    throw InvalidInput("the two names must hold the same number of *");
  }
  std::vector<std::string> names;
  for (const ValueId input : graph.inputs()) names.push_back(graph[input].name);
  bool found = false;
  for (const std::string& name : names) {
    const std::optional<Texts> texts = match(inputs, name);
    if (!texts) continue;
    found = true;
    add_pair(graph, {name, spell(outputs, *texts),
                     initial.contains(name) ? std::optional(initial.at(name)) : std::nullopt});
  }
  if (!found) {
    throw InvalidInput(
        fmt::format("the model has no input {}{}", quote(inputs), did_you_mean(inputs, names)));
  }
}

}  // namespace

bool is_state(const std::string& input, const ImportOptions& options) {
  return std::ranges::any_of(
      options.state, [&](const auto& pair) { return match(pair.first, input).has_value(); });
}

Graph pair_state(Graph graph, const ImportOptions& options,
                 const std::map<std::string, Array>& initial) {
  for (const auto& [name, array] : options.constants) {
    const auto is_named = [&](const StateTensor& state) { return state.input == name; };
    if (!is_state(name, options) && std::ranges::none_of(graph.state(), is_named)) continue;
    throw InvalidInput(fmt::format("{} cannot be both a constant and state", quote(name)));
  }
  for (const auto& [inputs, outputs] : options.state) {
    with_context([&] { return fmt::format("state {}={}", quote(inputs), quote(outputs)); },
                 [&] { add_pairs(graph, inputs, outputs, initial); });
  }
  return graph;
}

}  // namespace tw
