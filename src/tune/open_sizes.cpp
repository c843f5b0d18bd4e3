#include "tune/open_sizes.h"

#include <algorithm>

#include "driver/build_library.h"
#include "ir/simplify.h"
#include "ir/stmt.h"
#include "support/suggest.h"
#include "support/text.h"
#include "tune/contenders.h"

namespace tw::tuning {
namespace {

using runtime::NamedNumbers;

/// The inputs, and the symbols in their shapes.
struct Signature {
  std::vector<TensorInfo> inputs;
  Exprs symbols;

  void add(const std::string& name, const TensorType& type) {
    inputs.push_back(describe(name, type));
    for (const Expr& size : type.shape) {
      for (const Expr& symbol : free_names(evaluate(size)).variables) {
        if (!is_among(symbol, symbols)) symbols.push_back(symbol);
      }
    }
  }

  NamedNumbers given(const TuneOptions& options) const {
    std::vector<std::string> names;
    for (const Expr& symbol : symbols) names.push_back(symbol->name);
    NamedNumbers sizes = runtime::sizes_of(inputs, options.inputs);
    for (const auto& [name, value] : options.sizes) {
      if (std::ranges::count(names, name) == 0)
        throw InvalidInput("no input has the size " + quote(name) + did_you_mean(name, names));
      if (value < 1) throw InvalidInput("the size " + quote(name) + " must be positive");
      sizes[name] = value;
    }
    return sizes;
  }
};

/// Checks of sizes that data decides cannot be judged, and pass.
bool passes_checks(const Graph& graph, const Exprs& symbols, const NamedNumbers& sizes) {
  ExprMap<Expr> values;
  for (const Expr& symbol : symbols)
    values[symbol] = integer(DType::Int64, Sizes(sizes).of(symbol));
  return std::ranges::none_of(graph.nodes(), [&](const Node& node) {
    return node.is("check") &&
           is_constant(simplify(substitute(node.attrs.exprs("condition")[0], values)), 0);
  });
}

}  // namespace

NamedNumbers choose_sizes(const Graph& graph, const TuneOptions& options) {
  Signature signature;
  for (const ValueId input : graph.inputs()) signature.add(graph[input].name, graph[input]);
  const std::vector<NamedNumbers> choices =
      runtime::likely_sizes(signature.inputs, signature.given(options));
  const auto valid = std::ranges::find_if(choices, [&](const NamedNumbers& sizes) {
    return passes_checks(graph, signature.symbols, sizes);
  });
  // Each kernel runs alone, so it can be measured even at sizes that the whole model refuses.
  return valid != choices.end() ? *valid : choices[0];
}

NamedNumbers choose_sizes(std::span<const Tensor> inputs, const TuneOptions& options) {
  Signature signature;
  for (const Tensor& input : inputs) signature.add(input.name(), {input.dtype(), input.shape()});
  NamedNumbers sizes = signature.given(options);
  const Sizes defaults(sizes);
  for (const Expr& symbol : signature.symbols) sizes[symbol->name] = defaults.of(symbol);
  return sizes;
}

}  // namespace tw::tuning
