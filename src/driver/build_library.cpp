#include "driver/build_library.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <future>
#include <unordered_map>

#include "codegen/codegen.h"
#include "codegen/link.h"
#include "driver/code_report.h"
#include "driver/device_code.h"
#include "driver/entry.h"
#include "driver/jobs.h"
#include "driver/operands.h"
#include "driver/targets.h"
#include "import/text/language_spec.h"
#include "lower/lower.h"
#include "lower/mark_inner_loops.h"
#include "runtime/thread_count.h"
#include "support/check.h"
#include "support/suggest.h"

namespace tw {
namespace {

/// More threads would gain little, and each holds a module of LLVM's.
constexpr int max_compile_threads = 8;

void run_jobs(std::size_t count, const std::function<void(std::size_t)>& job) {
  tw::run_jobs(count, std::min(runtime::thread_count(0), max_compile_threads), job);
}

/// The first few operators that do more than move data. Users' names may hold any character.
std::string kernel_name(const KernelInfo& info, std::size_t index) {
  std::vector<std::string> ops = info.ops;
  std::erase_if(ops, [](const std::string& op) {
    return op == "reshape" || op == "transpose" || op == "slice" || op.starts_with("layout_");
  });
  if (ops.empty()) ops = info.ops;
  ops.resize(std::min<std::size_t>(ops.size(), 4));
  std::string name = fmt::format("{}_{}", fmt::join(ops, "_"), index);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return letter > 127 || std::isalnum(letter) == 0; }, '_');
  return name;
}

Exprs input_symbols(const Program& program) {
  std::vector<Stmt> sizes;
  for (const Port& input : program.body.inputs) {
    for (const Expr& size : input.type.shape) sizes.push_back(evaluate(size));
  }
  return free_names(block(sizes)).variables;
}

/// Lists the names of the inputs' sizes, as `bind_symbols` reads them. Gives what that yields.
std::vector<GivenSize> list_sizes(const Program& program, const Names& names, Metadata& metadata) {
  std::vector<GivenSize> sizes;
  std::map<std::string, int> counts;
  const Exprs symbols = input_symbols(program);
  for (const Expr& symbol : symbols) {
    if (++counts[symbol->name] > 2) continue;
    metadata.symbols.push_back(symbol->name);
    sizes.push_back({symbol});
  }
  for (GivenSize& size : sizes) {
    if (counts[size.symbol->name] > 1) size.symbol = variable("unused");
  }
  for (std::size_t i = 0; i < program.body.inputs.size(); ++i) {
    const Shape& shape = program.body.inputs[i].type.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis]->kind != Kind::Var || counts[shape[axis]->name] < 2) continue;
      if (i >= names.inputs.size()) {
        throw InvalidModel(
            fmt::format("two different sizes are both called {:?}", shape[axis]->name));
      }
      sizes.push_back({shape[axis], names.inputs[i], axis});
    }
  }
  return sizes;
}

Metadata describe(const Program& program, const Names& names, const Target& target) {
  Metadata metadata{to_string(target), needed_features(target)};
  metadata.targets = {metadata.target};
  for (std::size_t i = 0; i < names.inputs.size(); ++i) {
    metadata.inputs.push_back(tw::describe(names.inputs[i], program.body.inputs[i].type));
  }
  for (std::size_t i = 0; i < names.outputs.size(); ++i) {
    metadata.outputs.push_back(tw::describe(names.outputs[i], program.body.outputs[i].type));
  }
  metadata.state = names.state;
  return metadata;
}

/// One function, which serves every action whose schedule has the same structure.
struct Distinct {
  const Action* first;
  std::string name;
  Kernel kernel;
  bool may_fault = false;
  DeviceKernel device;
};

std::string structure_of(const Action& action, const Target& target) {
  const std::string key = structural_key(state_of(action.kernel->schedule));
  return target.is_gpu() ? fmt::format("{}\n{}", key, fmt::join(aligned_ports(action), "")) : key;
}

Callee call_of(const Distinct& distinct, const Action& action, std::int64_t index) {
  const Exprs symbols = symbols_of(state_of(action.kernel->schedule));
  return {index, distinct.kernel.function.name, symbols,
          substitute(distinct.kernel.scratch_bytes, distinct.kernel.function.scalars, symbols),
          distinct.may_fault};
}

/// `functions` are the kernels and then the entry, which is started first since it is the longest.
std::vector<std::string> generate_objects(const std::vector<Function>& functions,
                                          const std::vector<Distinct>& kernels,
                                          const Target& target) {
  std::vector<std::string> objects(functions.size());
  const auto generate = [&](std::size_t i) {
    return generate_code(functions[i], target, CodeForm::Object);
  };
  // Its error waits for those of the kernels, which name a node.
  std::packaged_task<std::string()> entry([&] { return generate(kernels.size()); });
  run_jobs(functions.size(), [&](std::size_t job) {
    if (job == 0) return entry();
    with_context([&] { return describe_nodes(kernels[job - 1].first->node.sources); },
                 [&] { objects[job - 1] = generate(job - 1); });
  });
  objects.back() = entry.get_future().get();
  return objects;
}

std::string report(const std::vector<Function>& functions, const std::vector<Schedule>& schedules,
                   const Target& target) {
  if (target.is_gpu())
    throw Unsupported(R"(the report is for CPUs; a GPU's code is in the source "device")");
  std::vector<std::string> texts(schedules.size());
  run_jobs(schedules.size(),
           [&](std::size_t i) { texts[i] = report_kernel(functions[i], schedules[i], target); });
  return fmt::format("{}", fmt::join(texts, "\n"));
}

std::string print(const std::vector<Function>& functions, const Target& target,
                  std::string_view kind) {
  if (kind == "graph" || kind == "dot")
    throw InvalidInput("a model that is built from a schedule has no graph");
  if (kind != "loops" && kind != "llvm" && kind != "asm") {
    const std::vector<std::string> known{"graph", "dot",    "loops", "llvm",
                                         "asm",   "device", "report"};
    throw InvalidInput(fmt::format("this model has no source of the kind {:?}{}", kind,
                                   did_you_mean(std::string(kind), known)));
  }
  std::vector<std::string> texts(functions.size());
  run_jobs(functions.size(), [&](std::size_t i) {
    texts[i] = kind == "loops"
                   ? to_string(functions[i])
                   : generate_code(functions[i], target,
                                   kind == "llvm" ? CodeForm::Llvm : CodeForm::Assembly);
  });
  return fmt::format("{}", fmt::join(texts, "\n"));
}

using Source = std::function<std::string(std::string_view kind)>;

/// One target's part of a library.
struct Code {
  Metadata metadata;
  std::vector<std::string> objects;
  Source source;
};

/// The names of the functions end in `suffix`. `memory` is the plan of the target before, and
/// becomes this one's.
Code build_code(const Program& program, const Names& names, const Target& target,
                const std::string& suffix, MemoryPlan& memory) {
  Metadata metadata = describe(program, names, target);
  const std::vector<GivenSize> sizes = list_sizes(program, names, metadata);
  std::vector<Distinct> distinct;
  std::unordered_map<std::string, std::size_t> by_structure;
  std::vector<std::pair<const Action*, std::size_t>> calls;
  std::map<const Action*, Callee> callees;
  std::vector<std::string> foreign_objects;
  for_each_action(program.body, [&](const Action& action) {
    if (!action.kernel && !action.plugin) return;
    const std::int64_t index = std::ssize(metadata.kernels);
    callees[&action] = {.index = index, .region = std::ssize(metadata.regions)};
    if (const std::optional<PluginCall>& call = action.plugin) {
      metadata.kernels.emplace_back(call->info).name = kernel_name(call->info, index);
      metadata.regions.push_back(call->region);
      foreign_objects.insert(foreign_objects.end(), call->objects.begin(), call->objects.end());
      return;
    }
    KernelInfo& info = metadata.kernels.emplace_back(action.kernel->info);
    info.name = kernel_name(info, index);
    const auto [known, is_new] =
        by_structure.try_emplace(structure_of(action, target), distinct.size());
    if (is_new) distinct.push_back({&action, "tw_" + info.name + suffix});
    calls.emplace_back(&action, known->second);
  });

  run_jobs(distinct.size(), [&](std::size_t i) {
    Distinct& job = distinct[i];
    const ScheduleState& state = state_of(job.first->kernel->schedule);
    with_context([&] { return describe_nodes(job.first->node.sources); },
                 [&] {
                   job.kernel = target.is_gpu()
                                    ? job.device.lower(*job.first, job.name, target, program)
                                    : lower(mark_inner_loops(state, target), job.name);
                 });
    job.may_fault = job.device.may_fault();
    visit_exprs(job.kernel.function.body,
                [&](const Expr& e) { job.may_fault = job.may_fault || e->kind == Kind::Require; });
  });

  for (const auto& [action, which] : calls)
    callees[action] = call_of(distinct[which], *action, callees[action].index);
  memory = plan_memory(program, memory);
  metadata.output_starts =
      output_starts(program, memory, names.inputs.size(), names.outputs.size());
  DeviceSource device;
  if (target.is_gpu()) {
    std::vector<DeviceKernel> kernels;
    for (Distinct& job : distinct) kernels.push_back(std::move(job.device));
    device = add_device_code(kernels, target, metadata, memory);
  }
  std::vector<Function> functions;
  for (const Distinct& job : distinct) functions.push_back(job.kernel.function);
  functions.push_back(make_entry(program, memory, callees, sizes, names.outputs));
  if (!suffix.empty()) metadata.entry = functions.back().name += suffix;
  std::vector<std::string> objects = generate_objects(functions, distinct, target);
  objects.insert(objects.end(), foreign_objects.begin(), foreign_objects.end());
  std::vector<Schedule> schedules;
  for (const Distinct& job : distinct) schedules.push_back(job.first->kernel->schedule);
  return {std::move(metadata), std::move(objects),
          [functions, schedules, target, device](std::string_view kind) {
            if (kind == "report") return report(functions, schedules, target);
            if (kind == "device") return device.code();
            return (kind == "loops" ? device.loops() : "") + print(functions, target, kind);
          }};
}

/// The texts of several targets, each under a comment that names it.
Source joined_sources(std::vector<Source> sources, std::vector<std::string> targets) {
  return [sources = std::move(sources), targets = std::move(targets)](std::string_view kind) {
    std::string text;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      text += fmt::format("{} target {}\n{}\n", kind == "llvm" ? ";" : "//", targets[i],
                          sources[i](kind));
    }
    return text;
  };
}

}  // namespace

TensorInfo describe(const std::string& name, const TensorType& type) {
  TensorInfo info{name, type.dtype};
  for (const Expr& size : type.shape) {
    const auto value = as_integer(size);
    info.shape.push_back(value ? Dim(*value)
                               : Dim(size->kind == Kind::Var ? size->name : to_string(size)));
  }
  return info;
}

Compiled build_library(const Program& program, const Names& names, const Target& target,
                       const LanguageSpec* language) {
  return build_library({&program, 1}, names, {&target, 1}, language);
}

Compiled build_library(std::span<const Program> programs, const Names& names,
                       std::span<const Target> targets, const LanguageSpec* language) {
  std::vector<Metadata> described;
  std::vector<std::string> objects;
  std::vector<Source> sources;
  MemoryPlan memory;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    // The least target has the names that a library of one has, so every runtime finds it.
    const std::size_t rank = targets.size() - 1 - i;
    Code code = build_code(programs[i], names, targets[i], rank > 0 ? fmt::format(".{}", rank) : "",
                           memory);
    described.push_back(std::move(code.metadata));
    std::ranges::move(code.objects, std::back_inserter(objects));
    sources.push_back(std::move(code.source));
  }
  const std::string text =
      serialize(described.back(), std::span(described).first(targets.size() - 1));
  std::vector<Array> pieces =
      link_library(objects, text, language != nullptr ? serialize(*language) : "", memory.weights,
                   targets.back());
  if (targets.size() == 1)
    return {std::move(described[0]), std::move(pieces), std::move(sources[0])};
  const Metadata metadata = parse_metadata(text);
  return {metadata, std::move(pieces), joined_sources(std::move(sources), metadata.targets)};
}

}  // namespace tw
