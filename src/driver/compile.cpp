// The pipeline, from top to bottom.
#include "driver/compile.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "driver/build_library.h"
#include "driver/cache.h"
#include "driver/convert_layout.h"
#include "driver/plugins.h"
#include "driver/prepare_graph.h"
#include "driver/shift_reads.h"
#include "driver/state.h"
#include "driver/targets.h"
#include "import/import.h"
#include "import/text/language_spec.h"
#include "passes/append_in_place.h"
#include "passes/layouts.h"
#include "passes/passes.h"
#include "passes/quantized.h"
#include "passes/recognize_attention.h"
#include "passes/rewriter.h"
#include "passes/round_operands.h"
#include "passes/slice_batch.h"
#include "passes/weights.h"
#include "passes/widen_halves.h"
#include "runtime/library.h"
#include "strategy/chooser.h"
#include "support/busy.h"
#include "support/check.h"
#include "support/descriptor.h"
#include "support/float_mode.h"

namespace tw {
namespace {

/// Shields a compile from a `fork` in another thread, and from the caller's rounding mode.
struct Undisturbed {
  Busy busy;
  DefaultFloatMode mode;
};

Graph optimize(Graph graph, const CompileOptions& options) {
  graph = remove_dead_code(graph);
  if (options.optimize == Optimize::None)
    return options.layouts.empty() ? graph : convert_layout(graph, options.layouts);
  // A transposed convolution whose layout is asked for has to remain one.
  const auto is_transposed = [](const auto& request) {
    return request.first.ends_with("_transpose");
  };
  if (std::ranges::none_of(options.layouts, is_transposed))
    graph = remove_dead_code(expand_transposed_convolutions(graph));
  for (const auto pass :
       {recognize_quantized, simplify_algebra, split_zero_points, share_common_nodes})
    graph = remove_dead_code(pass(graph));
  graph = encode_weights(graph, options.weights);
  for (const auto pass : {
           recognize_composites,
           split_group_norms,
           fold_scales,
           merge_sibling_matmuls,
       }) {
    graph = remove_dead_code(pass(graph));
  }
  graph = remove_dead_code(share_common_nodes(choose_layouts(graph, options.layouts)));
  if (!options.layouts.empty()) graph = fold_layout_transforms(encode_weights(graph, {}));
  return map_inner_graphs(graph, [&](const Graph& inner) { return optimize(inner, options); });
}

std::vector<Chooser> make_choosers(std::span<const Target> targets, CompileOptions options) {
  const Log log = log_or_default(options.log);
  std::vector<Chooser> choosers;
  choosers.reserve(targets.size());
  for (const Target& target : targets) {
    if (targets.size() > 1)
      options.log = [log, name = to_string(target)](const std::string& text) {
        log(name + ": " + text);
      };
    choosers.emplace_back(options, target);
  }
  return choosers;
}

std::size_t count_kernels(const Program& program) {
  std::size_t count = 0;
  for_each_action(program.body,
                  [&](const Action& action) { count += action.kernel || action.plugin ? 1 : 0; });
  return count;
}

/// Warns if the other targets add a tenth to the weights of the best, and a megabyte.
void report_copies(std::span<const Program> programs, const CompileOptions& options) {
  std::set<BufferId> seen;
  std::size_t best = 0;
  std::size_t others = 0;
  for (const Program& program : programs) {
    for (const BufferId id : buffers_of(program.body)) {
      const std::optional<Array>& weights = program.buffers[id].constant;
      if (weights && seen.insert(id).second)
        (&program == programs.data() ? best : others) += weights->bytes();
    }
  }
  if (others < std::max<std::size_t>(best / 10, 1'000'000)) return;
  log_or_default(options.log)(fmt::format(
      "warning: the targets cannot share all weights, so the library holds {} MB a second time\n",
      others / 1'000'000));
}

/// The graph is rewritten once, for the best of the targets.
Compiled compile(Graph graph, std::span<const Target> targets, const CompileOptions& options,
                 const LanguageSpec& language = {}) {
  std::vector<Chooser> choosers = make_choosers(targets, options);
  Refusals refusals;
  const std::size_t state_count = graph.state().size();
  graph = prepare_graph(std::move(graph), targets[0], options, choosers.data(), refusals);
  ensure(graph.state().size() == state_count, "a pass has dropped the state");
  std::vector<Program> programs =
      plan_programs(restate_for_kernels(graph, targets[0], options, choosers[0]), targets,
                    kernel_goal(options), choosers);
  run_setup(programs);
  Names names;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    explain_refusals(programs[i].body, refusals);
    shift_reads(programs[i], targets[i]);
    names = name_ports(graph, programs[i].body);
  }

  Compiled compiled =
      build_library(programs, names, targets, language.context_length > 0 ? &language : nullptr);
  check_linked_regions(compiled);
  for (std::size_t i = 0; i < targets.size(); ++i) choosers[i].report(count_kernels(programs[i]));
  report_copies(programs, options);
  compiled.source = [code = std::move(compiled.source), text = to_string(graph),
                     dot = to_dot(graph)](std::string_view kind) {
    return kind == "graph" ? text : kind == "dot" ? dot : code(kind);
  };
  return compiled;
}

/// The same compile, without the cache and from any current folder. It repeats no messages.
std::function<Compiled()> later_compile(std::string path, CompileOptions options) {
  std::error_code ignored;
  path = std::filesystem::absolute(path, ignored);
  if (!options.records.empty())
    options.records = std::filesystem::absolute(options.records, ignored);
  options.cache = false;
  options.log = [](const std::string&) {};
  return [path, options] { return compile_file(path, options); };
}

}  // namespace

Graph prepare_graph(Graph graph, const Target& target, CompileOptions options,
                    const Chooser* chooser, Refusals& refusals) {
  if (options.optimize != Optimize::None) graph = note_product_types(graph, target);
  graph = widen_halves(graph);
  const std::vector<Provider> providers = find_providers(graph, options, target);
  options.layouts = with_layouts_of(providers, options.layouts);
  check_layout_requests(options.layouts);
  graph = optimize(std::move(graph), options);
  if (providers.empty()) return graph;
  return partition(graph, providers, options.offload_exclude, refusals, chooser);
}

Graph restate_for_kernels(const Graph& graph, const Target& target, const CompileOptions& options,
                          const Chooser& chooser) {
  Graph restated = append_in_place(graph);
  if (options.optimize == Optimize::None) return narrow_weights(restated, options.weights);
  restated = recognize_attention(restated, chooser);
  restated = narrow_weights(restate_convolutions(tabulate(restated)), options.weights);
  if (target.is_gpu()) return round_operands(restated, target, chooser);
  // A user's implementation is owed the sizes that the user has pinned.
  if (!options.implementations.empty()) return restated;
  return narrow_weights(slice_batch(restated, target), {});
}

Optimize kernel_goal(const CompileOptions& options) {
  const bool asks_for_size = options.optimize == Optimize::Speed && !options.weights.empty();
  return asks_for_size ? Optimize::Size : options.optimize;
}

Compiled compile_from(SourceFiles earlier, const std::function<Compiled()>& compile) {
  const Reading reading(std::move(earlier));
  Compiled compiled = reading.files().while_unchanged(compile);
  compiled.source_files = reading.files();
  return compiled;
}

Compiled compile_graph(Graph graph, const CompileOptions& options) {
  const Undisturbed undisturbed;
  const std::vector<Target> targets = resolve_targets(options.target, options.precision);
  graph = dissolve_plain_regions(graph);
  return compile_once(graph, options, targets,
                      [&] { return compile(std::move(graph), targets, options); });
}

Compiled compile_file(const std::string& path, const CompileOptions& options) {
  const Undisturbed undisturbed;
  const std::vector<Target> targets = resolve_targets(options.target, options.precision);
  Graph graph;
  LanguageSpec language;
  const auto build = [&] { return compile(std::move(graph), targets, options, language); };
  const CompileSteps steps{
      [&](const CompileOptions& own) { graph = import_file(path, own, &language); },
      [&] { return with_context([&] { return path; }, build); }, later_compile(path, options)};
  return compile_from({}, [&] { return compile_once(path, options, targets, steps); });
}

Compiled compile_bytes(std::span<const std::byte> model, const CompileOptions& options) {
  const Undisturbed undisturbed;
  const std::vector<Target> targets = resolve_targets(options.target, options.precision);
  Graph graph;
  LanguageSpec language;
  const CompileSteps steps{
      [&](const CompileOptions& own) { graph = import_bytes(model, own, &language); },
      [&] { return compile(std::move(graph), targets, options, language); }};
  return compile_from({}, [&] { return compile_once(model, options, targets, steps); });
}

std::shared_ptr<const runtime::Library> load_compiled(const Compiled& compiled) {
  if (!compiled.file) return std::make_shared<runtime::Library>(compiled.pieces);
  // By now its name may lead to another file than the one that was checked.
  return std::make_shared<runtime::Library>("/proc/self/fd/" +
                                            std::to_string(compiled.file->number()));
}

}  // namespace tw
