// Operators that run subgraphs: branches, loops and named functions.
#include "import/tflite/operators.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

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

Operators subgraph_operators() {
  return {
      {"IF", branch},
      {"STABLEHLO_COMPOSITE", composite},
      {"WHILE", loop_while},
  };
}

}  // namespace tw::tflite
