#include "tune/tasks.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "driver/network.h"
#include "driver/plugins.h"
#include "driver/prepare_graph.h"
#include "import/pin_inputs.h"
#include "ir/scalar.h"
#include "ops/ops.h"
#include "runtime/thread_count.h"
#include "strategy/chooser.h"
#include "strategy/estimate.h"
#include "strategy/searched_schedule.h"
#include "support/suggest.h"
#include "support/text.h"
#include "tune/contenders.h"
#include "tune/open_sizes.h"

namespace tw::tuning {
namespace {

double bytes_of(std::span<const Tensor> tensors, const Sizes& sizes) {
  double bytes = 0;
  for (const Tensor& tensor : tensors)
    bytes += static_cast<double>(sizes.of(product(tensor.shape()))) * size_of(tensor.dtype());
  return bytes;
}

void add_estimate(Task& task, const Sizes& sizes, const Target& target, int threads) {
  if (std::ranges::none_of(task.implementations, is_searched, &KernelImplementation::name)) return;
  task.estimate = [sizes, &target, count = runtime::thread_count(threads)](const Schedule& s) {
    return cost_of_loops(state_of(s), sizes, target, count);
  };
}

/// The operator under the name that `--only` takes.
std::string family_of(std::string_view op) {
  if (op.starts_with("quantized_")) op.remove_prefix(op.find('_') + 1);
  return std::string(op == "dense" || op == "batch_matmul" ? "matmul" : op);
}

/// Such as "conv2d 1x56x56x64 by 64x64x3x3, add, relu".
std::string name_of(const Graph& graph, const Group& group) {
  const NodeId main = group.anchors.empty() ? group.nodes.back() : group.anchors[0];
  const Node& node = graph.nodes()[main];
  std::vector<std::string> operands;
  for (const ValueId value :
       std::span(node.inputs).first(std::min<std::size_t>(node.inputs.size(), 2))) {
    std::vector<std::string> sizes;
    for (const Expr& size : graph[value].shape) sizes.push_back(to_string(size));
    if (!sizes.empty()) operands.push_back(join(sizes, "x"));
  }
  const auto fused = std::ranges::count_if(group.nodes, [&](NodeId id) { return id != main; });
  return fmt::format("{} {}{}", node.op->name, join(operands, ", "),
                     fused == 0 ? "" : fmt::format(" +{}", fused));
}

/// How often the kernels of a graph run, and at which sizes.
struct Runs {
  std::int64_t count;
  Sizes sizes;
};

/// Watches a model being planned. Its tasks keep it alive, since their implementations refer to its
/// graph.
class Survey : public std::enable_shared_from_this<Survey> {
 public:
  Survey(const Network& network, const TuneOptions& options, const Target& target)
      : options_(options),
        target_(target),
        graph_(dissolve_plain_regions(pin_inputs(graph_of(network), options))),
        providers_(find_providers(graph_, options, target)),
        chooser_(without_records(options), target) {
    std::erase_if(providers_, [](const Provider& provider) { return provider.takes_regions; });
    Refusals refusals;
    graph_ = prepare_graph(std::move(graph_), target, options, nullptr, refusals);
    graph_ = restate_for_kernels(graph_, target, options, chooser_);
  }

  Workload run() {
    Workload workload{.sizes = choose_sizes(graph_, options_)};
    const Sizes sizes(workload.sizes);
    for (const Node& node : graph_.nodes()) {
      if (node.is("slices")) note_slices(node, sizes);
    }
    chooser_.observer = [&](const Setting& setting, const Group& group) {
      const auto found = slices_.find(&setting.graph);
      note(setting, group, found == slices_.end() ? Runs{1, sizes} : found->second, workload.tasks);
    };
    const Program program = plan_program(graph_, target_, kernel_goal(options_), &chooser_);
    chooser_.observer = nullptr;
    check_only(std::ranges::none_of(workload.tasks, &Task::is_wanted));

    // Activations share their memory, so the two largest stand for them all.
    std::int64_t activations = 0;
    std::set<BufferId> computed;
    for_each_action(program.body, [&](const Action& action) {
      for (const Port& port : action.outputs) computed.insert(port.buffer);
    });
    for (const BufferId id : buffers_of(program.body)) {
      const TensorType& type = program.buffers[id].type;
      const std::int64_t bytes = sizes.of(product(type.shape)) * size_of(type.dtype);
      if (computed.contains(id)) activations = std::max(activations, 2 * bytes);
      if (!computed.contains(id)) workload.footprint += bytes;
    }
    workload.footprint += activations;
    return workload;
  }

 private:
  static CompileOptions without_records(CompileOptions options) {
    options.records.clear();
    return options;
  }

  /// Kernels that run on slices of the batch are measured on one, and count once for each.
  void note_slices(const Node& node, Sizes sizes) {
    const auto attr = [&](const char* name) { return node.attrs.exprs(name)[0]; };
    const std::int64_t total = sizes.of(attr("total"));
    const std::int64_t wanted =
        sizes.of(attr("per_thread")) * runtime::thread_count(options_.threads);
    const std::int64_t count = std::max<std::int64_t>((total + wanted / 2) / wanted, 1);
    sizes.set(attr("items"), ceil_div(total, count));
    slices_.emplace(node.inner_graphs.data(), Runs{count, std::move(sizes)});
  }

  bool is_wanted(const Graph& graph, const Group& group) {
    bool wanted = options_.only.empty();
    for (const NodeId id : group.nodes) {
      const std::string& op = *ops_.insert(family_of(graph.nodes()[id].op->name)).first;
      wanted = wanted || std::ranges::count(options_.only, op, family_of) > 0;
    }
    return wanted;
  }

  void check_only(bool found_none) const {
    const std::vector<std::string> present(ops_.begin(), ops_.end());
    for (const std::string& name : options_.only) {
      const auto is_it = [&](const OpRef& op) { return op->name == family_of(name); };
      if (!found_none && (ops_.contains(name) || std::ranges::any_of(all_ops(), is_it))) continue;
      throw InvalidInput(fmt::format("no kernel to tune has the operator {}; they have {}",
                                     quote(name),
                                     present.empty() ? "none" : printable(join(present))));
    }
  }

  void note(const Setting& setting, const Group& group, const Runs& runs,
            std::vector<Task>& tasks) {
    const KernelKey key = key_of(setting, group);
    const auto [known, is_new] = index_.try_emplace(key.kernel, tasks.size());
    const auto& [count, sizes] = runs;
    if (is_new)
      tasks.push_back(make_task(key, std::make_shared<Excerpt>(setting, group, sizes), sizes));
    tasks[known->second].uses += count;
    const bool wanted = is_wanted(setting.graph, group);
    tasks[known->second].is_wanted = wanted || (!is_new && tasks[known->second].is_wanted);
  }

  Task make_task(const KernelKey& key, const std::shared_ptr<Excerpt>& excerpt,
                 const Sizes& sizes) {
    const Setting& setting = excerpt->setting;
    const Group& group = excerpt->group;
    std::string reason;
    Draft draft(setting, group);
    const Schedule plain = draft.begin(defined_outputs(draft));
    Task task{
        .key = key,
        .name = name_of(setting.graph, group),
        .flops = static_cast<double>(sizes.of(count_flops(state_of(plain).outputs))),
        .bytes = bytes_of(state_of(plain).inputs, sizes) + bytes_of(state_of(plain).outputs, sizes),
        .has_open_sizes = !symbols_of(state_of(plain)).empty(),
        .implementations = chooser_.implementations(setting, group, reason),
        .compile = [excerpt, owner = shared_from_this()](const ScheduledKernel& kernel) {
          return excerpt->compile(kernel);
        }};
    add_estimate(task, sizes, target_, options_.threads);
    if (group.anchors.empty() || !is_contraction(draft.anchor())) return task;
    for (const Provider& library : providers_) {
      task.rivals.push_back({library.name(), [this, excerpt, &library] {
                               return excerpt->compile_rivals(library, options_);
                             }});
    }
    return task;
  }

  const TuneOptions& options_;
  const Target& target_;
  Graph graph_;
  std::vector<Provider> providers_;
  Chooser chooser_;
  std::set<std::string> ops_;
  std::map<const Graph*, Runs> slices_;
  std::map<std::string, std::size_t> index_;  ///< Of each task, by its kernel.
};

}  // namespace

Workload find_tasks(const Network& network, const TuneOptions& options, const Target& target) {
  if (graph_of(network).outputs().empty()) throw InvalidModel("the graph has no outputs");
  if (!options.rules)
    throw InvalidInput("the rules can be switched off for a schedule, and not for a model");
  Workload workload = std::make_shared<Survey>(network, options, target)->run();
  workload.compile = [&network, &options, sizes = Sizes(workload.sizes)](bool tuned) {
    CompileOptions own = options;
    if (!tuned) own.records.clear();
    return compile_contender(graph_of(network), own, options.inputs, sizes);
  };
  return workload;
}

Workload find_tasks(const Schedule& schedule, const TuneOptions& options, const Target& target) {
  if (!options.only.empty())
    throw InvalidInput("`only` chooses among a model's kernels, and a schedule is one");
  const ScheduleState& state = state_of(schedule);
  if (state.outputs.empty()) throw InvalidModel("a kernel needs an output");
  const runtime::NamedNumbers chosen = choose_sizes(state.inputs, options);
  const Sizes sizes(chosen);
  Task task{.key = key_of(schedule, target),
            .name = state.outputs[0].name(),
            .uses = 1,
            .flops = static_cast<double>(sizes.of(count_flops(state.outputs))),
            .bytes = bytes_of(state.inputs, sizes) + bytes_of(state.outputs, sizes),
            .has_open_sizes = !symbols_of(state).empty(),
            .implementations = implementations_of(schedule, target),
            .compile = [&target, &options, sizes](const ScheduledKernel& kernel) {
              return compile_contender(kernel.schedule, target, options.inputs, sizes);
            }};
  // Plain loops are no schedule of the user's, and can take seconds to run.
  if (state.trace.empty())
    std::erase_if(task.implementations, std::mem_fn(&KernelImplementation::is_users));
  if (!options.rules) {
    if (target.is_gpu()) throw Unsupported("a search from plain loops is for CPUs");
    task.implementations.erase(task.implementations.begin());
  }
  add_estimate(task, sizes, target, options.threads);
  return {.tasks = {std::move(task)}, .sizes = chosen};
}

}  // namespace tw::tuning
