#include "strategy/implement.h"

#include <algorithm>
#include "strategy/auto_schedule.h"
#include "strategy/cpu/implementations.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"
#include "te/definition.h"

namespace tw {
namespace {

/// The operators' own tensor expressions, under the schedule that any tensor expression gets.
ScheduledKernel as_defined(Draft& draft) {
  std::vector<Tensor> outputs;
  for (const ValueId value : draft.last().outputs) {
    const Tensor result = draft.tensor(value);
    const Indices axes = te::axes_of(result.shape());
    const bool stores_itself = result->definition->body != nullptr;
    outputs.push_back(stores_itself ? result : draft.output(value, axes, {axes, result(axes)}));
  }
  Schedule schedule = draft.begin(outputs);
  auto_schedule(schedule, draft.target());
  return draft.finish(std::move(schedule), "loops", count_flops(outputs));
}

}  // namespace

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

Choice choose_implementation(const Node& node, std::span<const Offer> offers) {
  const auto best = std::ranges::max_element(offers, {}, &Offer::priority);
  if (best == offers.end() || best->priority <= generated_priority)
    return {std::nullopt, "generated code has the highest priority for " + node.op->name};
  return {best - offers.begin(), best->name + " has the highest priority for " + node.op->name};
}

bool should_chain(const Setting& setting, const Node& first, const Node& second) {
  const auto suits = [&](const Node& node) {
    return node.is("conv2d") && is_contraction(node) && setting.foldable[node.inputs[1]] &&
           setting.graph[node.outputs[0]].dtype == DType::Float32;
  };
  return !setting.target.is_gpu() && suits(first) && suits(second) &&
         cpu::is_expansion({setting.graph, first}, {setting.graph, second}, setting.target);
}

ScheduledKernel implement(const Setting& setting, const Group& group) {
  Draft draft(setting, group);
  if (setting.target.is_gpu()) {
    // What is known before the model runs is computed while compiling, on this machine's CPU.
    if (draft.is_foldable(draft.last().outputs[0])) {
      const Target host = setting.target.host();
      return implement({setting.graph, host, setting.optimize, setting.foldable}, group);
    }
    std::optional<ScheduledKernel> kernel = gpu::implement(draft, group.anchors.size());
    return kernel ? *std::move(kernel) : as_defined(draft);
  }
  if (group.anchors.size() == 3) return cpu::attention(draft);
  if (setting.optimize == Optimize::None || group.anchors.empty() ||
      !is_contraction(draft.anchor())) {
    return as_defined(draft);
  }
  return draft.anchor().op->name.ends_with("matmul") ? cpu::matmul(draft) : cpu::convolution(draft);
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
