// Operators that run subgraphs: branches, loops and named functions.
#include "import/tflite/operators.h"
#include "import/tflite/schema.h"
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
  const auto& options = options_of<schema::If>(call.op);
  const Expr condition = truth_of({call.input(0)});
  if (const auto known = as_integer(condition)) {
    return call.run_subgraph(*known != 0 ? options.then_subgraph() : options.else_subgraph(),
                             inputs_from(call, 1));
  }
  const Variables::Crossing crossing(call.variables, call.op);
  const Terms operands = crossing.with_values(inputs_from(call, 1));
  const auto side = [&](int subgraph) {
    return crossing.convert(
        operands, [&](const Terms& inputs) { return call.run_subgraph(subgraph, inputs); });
  };
  InnerGraph if_true =
      call.composer.inner_graph(condition, [&] { return side(options.then_subgraph()); });
  InnerGraph if_false = call.composer.inner_graph(
      !condition, [&] { return side(options.else_subgraph()); }, if_true.arguments);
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
  return crossing.without_values(
      call.composer.branch(condition, std::move(if_true), std::move(if_false)));
}

/// The values of a loop, less the handles of variables. Those cannot change, and stay constants.
Terms without_handles(const Call& call, const Terms& values) {
  if (values.size() != call.inputs().size()) {
    throw InvalidModel("the body does not give as many values as it takes");
  }
  Terms others;
  for (int i = 0; i < std::ssize(values); ++i) {
    if (!call.input_tensor(i).is_resource()) {
      others.push_back(values[i]);
    } else if (!same(call.composer.read(values[i]), call.sizes(i))) {
      throw Unsupported("a loop cannot change which variable a handle is of");
    }
  }
  return others;
}

Terms with_handles(const Call& call, Terms values) {
  for (int i = 0; i < std::ssize(call.inputs()); ++i) {
    if (call.input_tensor(i).is_resource()) values.insert(values.begin() + i, call.input(i));
  }
  return values;
}

Terms loop_while(const Call& call) {
  const auto& options = options_of<schema::While>(call.op);
  const auto proceeds = [&](const Terms& values) {
    return truth_of(call.run_subgraph(options.condition(), values));
  };
  const Terms initial = inputs_from(call, 0);
  const Expr count = select(proceeds(initial), Expr(max_size), 0);
  const Variables::Crossing crossing(call.variables, call.op);
  const auto iterate = [&](const Expr&, const Terms& carried) {
    Expr again;
    const Terms next = crossing.convert(carried, [&](const Terms& values) {
      const Terms results = call.run_subgraph(options.body(), with_handles(call, values));
      again = proceeds(results);
      return without_handles(call, results);
    });
    if (call.composer.proves(again)) throw InvalidModel("the condition of the loop is always true");
    return Iteration{next, {}, again};
  };
  const Terms first = crossing.with_values(without_handles(call, initial));
  return with_handles(call, crossing.without_values(call.composer.loop(count, first, iterate)));
}

/// A named function, such as a group norm, whose definition the file holds.
Terms composite(const Call& call) {
  const schema::Composite* options = call.op.table->stablehlo_options_as_Composite();
  if (!options) throw InvalidModel("its options are missing");
  return call.run_subgraph(options->subgraph(), inputs_from(call, 0));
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
