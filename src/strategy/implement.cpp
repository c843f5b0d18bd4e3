#include "strategy/implement.h"

#include <algorithm>
#include "ir/simplify.h"
#include "ops/attention.h"
#include "strategy/auto_schedule.h"
#include "strategy/chooser.h"
#include "strategy/common_layouts.h"
#include "strategy/cpu/implementations.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"
#include "te/definition.h"

namespace tw {
namespace {

/// Whether what follows each anchor needs its result. A `where` on a known condition may not, and
/// then there is no product for a fast implementation to schedule.
bool needs_anchors(const Setting& setting, const Group& group) {
  Draft draft(setting, group);
  for (int i = 0; i < draft.anchor_count(); ++i) {
    const ValueId from = draft.anchor(i).outputs[0];
    const ValueId to =
        i + 1 < draft.anchor_count() ? draft.anchor(i + 1).inputs[0] : draft.last().outputs[0];
    const Value& result = setting.graph[from];
    const Expr element = variable("element", result.dtype);
    const Expr end = draft.forward(from, {te::axes_of(result.shape), element}, to).value;
    if (!uses(simplify(end), element)) return false;
  }
  return true;
}

}  // namespace

std::vector<Tensor> defined_outputs(Draft& draft) {
  std::vector<Tensor> outputs;
  for (const ValueId value : draft.last().outputs) {
    const Tensor result = draft.tensor(value);
    const Indices axes = te::axes_of(result.shape());
    const bool stores_itself = result->definition->body != nullptr;
    outputs.push_back(stores_itself ? result : draft.output(value, axes, {axes, result(axes)}));
  }
  return outputs;
}

ScheduledKernel as_defined(Draft& draft) {
  const std::vector<Tensor> outputs = defined_outputs(draft);
  Schedule schedule = draft.begin(outputs);
  auto_schedule(schedule, draft.target());
  return draft.finish(std::move(schedule), "loops", count_flops(outputs));
}

bool is_contraction(const Node& node) {
  std::string_view name = node.op->name;
  if (name.starts_with("quantized_")) name.remove_prefix(name.find('_') + 1);
  if (name == "matmul") return true;
  if (name != "conv1d" && name != "conv2d" && name != "conv3d") return false;
  const std::string& layout = node.attrs.text("data_layout");
  if (layout.size() > 5) return false;
  const std::string letters = std::string("DHW").substr(5 - layout.size());
  return layout == "N" + letters + "C" && node.attrs.text("kernel_layout") == "OI" + letters;
}

std::vector<KernelImplementation> built_in_implementations(const Setting& setting,
                                                           const Group& group) {
  std::vector<KernelImplementation> implementations;
  const auto add = [&](std::string name, const cpu::Build& build, double cost = 0,
                       int priority = generated_priority) {
    const auto from_draft = [&setting, &group, build] {
      Draft draft(setting, group);
      return build(draft);
    };
    implementations.push_back({std::move(name), priority, from_draft, cost});
  };
  Draft draft(setting, group);
  const bool has_anchor = setting.optimize != Optimize::None && !group.anchors.empty();
  const bool contracts = has_anchor && is_contraction(draft.anchor());
  const bool attends = has_anchor && draft.anchor().is(attention_op);
  if (((contracts || attends) && !needs_anchors(setting, group)) ||
      (attends && !AttentionFormulas(draft.anchor().attrs, draft.operands()).needs_products())) {
    add("loops", as_defined);
    return implementations;
  }
  if (setting.target.is_gpu()) {
    add(attends     ? "attention"
        : contracts ? "tiled"
                    : "loops",
        [](Draft& own) {
          std::optional<ScheduledKernel> kernel = gpu::implement(own);
          return kernel ? *std::move(kernel) : as_defined(own);
        });
  } else if (attends) {
    add("attention", cpu::attention);
  } else if (!contracts) {
    add("loops", as_defined);
  } else if (draft.anchor().op->name.ends_with("matmul")) {
    add("matmul", cpu::multiplies_blocks(draft) ? cpu::block_product : cpu::matmul);
  } else {
    cpu::offer_convolutions(draft, add);
  }
  if (contracts && group.kind == Group::Kind::Plain) add("loops", as_defined, 0, loops_priority);
  return implementations;
}

bool should_chain(const Setting& setting, const Node& first, const Node& second) {
  const auto suits = [&](const Node& node) {
    return node.is("conv2d") && is_contraction(node) &&
           setting.graph[node.outputs[0]].dtype == DType::Float32;
  };
  return !setting.target.is_gpu() && suits(first) && suits(second) &&
         (setting.layouts == nullptr || setting.layouts->allows_panels(first)) &&
         cpu::is_expansion({setting.graph, first}, {setting.graph, second}, setting.target);
}

ScheduledKernel implement(const Setting& setting, const Group& group) {
  // What is known before the model runs is computed while compiling, on this machine's CPU.
  const bool is_setup = setting.foldable[setting.graph.nodes()[group.nodes.back()].outputs[0]];
  if (is_setup && setting.target.is_gpu()) {
    const Target host = setting.target.host();
    return implement({setting.graph, host, setting.optimize, setting.foldable}, group);
  }
  if (!is_setup && setting.chooser != nullptr) return setting.chooser->choose(setting, group);
  std::vector<KernelImplementation> implementations = built_in_implementations(setting, group);
  rank(implementations);
  return implementations[0].build();
}

ScheduledKernel implement_copy(const Setting& setting, ValueId source, const Exprs& strides) {
  const Group nothing;
  Draft from(setting, nothing);
  Setting destination{setting.graph, setting.target};
  if (!strides.empty()) destination.strides[source] = strides;
  const Indices axes = te::axes_of(setting.graph[source].shape);
  Schedule schedule = from.begin(
      {Draft(destination, nothing).output(source, axes, {axes, from.read(source, axes)})});
  auto_schedule(schedule, setting.target);
  return from.finish(std::move(schedule), "loops", 0);
}

}  // namespace tw
