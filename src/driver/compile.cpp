// The pipeline, from top to bottom.
#include "driver/compile.h"

#include "codegen/codegen.h"
#include "driver/build_library.h"
#include "import/import.h"
#include "passes/passes.h"
#include "passes/quantized.h"
#include "passes/rewriter.h"
#include "support/check.h"

namespace tw {
namespace {

Graph optimize(Graph graph, Optimize level) {
  graph = remove_dead_code(graph);
  if (level == Optimize::None) return graph;
  for (const auto pass : {
           expand_transposed_convolutions,
           recognize_quantized,
           simplify_algebra,
           share_common_nodes,
           recognize_composites,
           fold_scales,
           merge_sibling_matmuls,
           choose_layouts,
           share_common_nodes,
       }) {
    graph = remove_dead_code(pass(graph));
  }
  Rewriter r(graph);
  for (Node node : graph.nodes()) {
    for (Graph& region : node.regions) region = optimize(std::move(region), level);
    r.copy(node, r.operands(node));
  }
  return r.finish();
}

Compiled compile(Graph graph, const Target& target, Optimize level) {
  graph = optimize(std::move(graph), level);
  Program program = plan_program(graph, target, level);
  run_setup(program);

  Names names;
  for (const ValueId input : graph.inputs()) names.inputs.push_back(graph[input].name);
  for (const GraphOutput& output : graph.outputs()) names.outputs.push_back(output.name);
  Compiled compiled = build_library(program, names, target);
  compiled.source = [code = std::move(compiled.source), text = to_string(graph),
                     dot = to_dot(graph)](std::string_view kind) {
    return kind == "graph" ? text : kind == "dot" ? dot : code(kind);
  };
  return compiled;
}

}  // namespace

Compiled compile_graph(Graph graph, const CompileOptions& options) {
  return compile(std::move(graph), resolve_target(options.target), options.optimize);
}

Compiled compile_file(const std::string& path, const CompileOptions& options) {
  const Target target = resolve_target(options.target);
  Graph graph = import_file(path, options);
  return with_context([&] { return path; },
                      [&] { return compile(std::move(graph), target, options.optimize); });
}

Compiled compile_bytes(std::span<const std::byte> model, const CompileOptions& options) {
  const Target target = resolve_target(options.target);
  return compile(import_bytes(model, options), target, options.optimize);
}

}  // namespace tw
