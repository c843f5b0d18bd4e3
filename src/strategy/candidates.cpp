#include "strategy/candidates.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "ir/simplify.h"
#include "lower/gpu/launch.h"
#include "schedule/steps.h"
#include "strategy/auto_schedule.h"
#include "strategy/estimate.h"
#include "strategy/implement.h"
#include "strategy/searched_schedule.h"
#include "support/text.h"

namespace tw {
namespace {

/// The name of the implementation that a user's kernel comes with.
constexpr std::string_view given_name = "given";

ScheduleState without_steps(const Schedule& schedule) {
  return plain_state(state_of(schedule).inputs, state_of(schedule).outputs);
}

ScheduledKernel as_kernel(Schedule schedule) {
  const Expr flops = count_flops(state_of(schedule).outputs);
  return {std::move(schedule), {}, "loops", flops};
}

/// A trace can be legal, and still ask for what the target lacks.
void check_lowering(const ScheduleState& state, const Target& target) {
  if (target.is_gpu()) {
    gpu::lower(state, "kernel", target,
               std::vector<bool>(state.inputs.size() + state.outputs.size()));
  } else {
    lower(state, "kernel");
  }
}

}  // namespace

std::string rank(std::vector<KernelImplementation>& implementations) {
  int own_priority = 0;
  for (const KernelImplementation& implementation : implementations) {
    if (!implementation.is_users()) own_priority = std::max(own_priority, implementation.priority);
  }
  const auto merit = [&](const KernelImplementation& implementation) {
    const bool contends = implementation.priority >= own_priority;
    return std::tuple(contends, contends ? implementation.specificity : 0, implementation.priority,
                      -implementation.cost);
  };
  // The name settles a tie, so that the order of registration does not.
  std::ranges::stable_sort(implementations,
                           [&](const KernelImplementation& a, const KernelImplementation& b) {
                             return merit(a) != merit(b) ? merit(a) > merit(b) : a.name < b.name;
                           });
  if (implementations.size() == 1) return "";
  const KernelImplementation& first = implementations[0];
  const KernelImplementation& second = implementations[1];
  const bool by_target = second.is_users() && first.specificity > second.specificity;
  const char* why = by_target                                ? "has a more specific target"
                    : first.priority > second.priority       ? "has a higher priority"
                    : first.specificity > second.specificity ? "is more specific"
                    : first.cost < second.cost               ? "has a lower estimated cost"
                                                             : "is earlier in the alphabet";
  return fmt::format("it {} than {}", why, second.name);
}

std::string signature_of(const Graph& graph, const Node& node, const ExprMap<Expr>& batch) {
  std::vector<std::string> parts;
  for (const ValueId input : node.inputs) {
    TensorType type = graph[input];
    for (Expr& size : type.shape) size = simplify(substitute(size, batch));
    parts.push_back(to_string(type));
  }
  for (const auto& [name, attr] : node.attrs) parts.push_back(name + "=" + attr_to_string(attr));
  return printable(fmt::format("{}({})", node.op->name, join(parts)));
}

KernelKey key_of(const Setting& setting, const Group& group) {
  Draft draft(setting, group);
  const ScheduledKernel plain = draft.finish(draft.begin(defined_outputs(draft)), "", 0);
  std::string text = structural_key(state_of(plain.schedule));
  for (const KernelInput& operand : plain.operands)
    text += draft.is_foldable(operand.value) ? "w" : "x";
  text += std::to_string(static_cast<int>(setting.optimize));
  std::vector<std::string> signatures;
  for (const NodeId id : group.anchors.empty() ? std::vector{group.nodes.back()} : group.anchors) {
    signatures.push_back(signature_of(setting.graph, setting.graph.nodes()[id], setting.batch));
  }
  return {record_name(setting.target), fingerprint(text), join(signatures, "; ")};
}

KernelKey key_of(const Schedule& schedule, const Target& target) {
  std::vector<std::string> types;
  for (const Tensor& input : state_of(schedule).inputs) {
    types.push_back(to_string(TensorType{input.dtype(), input.shape()}));
  }
  return {record_name(target), fingerprint(structural_key(without_steps(schedule))),
          printable("kernel(" + join(types) + ")")};
}

std::vector<KernelImplementation> implementations_of(const Schedule& schedule,
                                                     const Target& target) {
  const auto automatic = [schedule, target] {
    return as_kernel(auto_schedule(state_of(schedule).inputs, state_of(schedule).outputs, target));
  };
  const auto given = [schedule] {
    return as_kernel(
        schedule_of(apply_with_decisions(without_steps(schedule), state_of(schedule).trace)));
  };
  std::vector<KernelImplementation> implementations{{"loops", generated_priority, automatic}};
  const auto searched = [schedule, target] {
    Schedule own = schedule_of(without_steps(schedule));
    searched_schedule(own, target);
    return as_kernel(std::move(own));
  };
  if (!target.is_gpu()) implementations.push_back({std::string(searched_name), 0, searched});
  if (!state_of(schedule).is_default)
    implementations.push_back({std::string(given_name), 0, given, 0, 0});
  return implementations;
}

Candidate make_candidate(const KernelImplementation& implementation, Decider::Wishes wishes) {
  Decider decider(std::move(wishes));
  ScheduledKernel kernel = implementation.build();
  Record record{.implementation = implementation.name,
                .decisions = decider.made(),
                .expressions = fingerprint(structural_key(without_steps(kernel.schedule))),
                .trace = kernel.schedule.trace()};
  return {std::move(kernel), std::move(record)};
}

Candidate restore_candidate(std::span<const KernelImplementation> implementations,
                            const Record& record, const Target& target) {
  // The trace says all of a schedule that a user gave, so it need not be given again.
  const bool is_given =
      record.implementation == given_name && record.key.signature.starts_with("kernel(");
  const auto implementation = is_given ? implementations.begin()
                                       : std::ranges::find(implementations, record.implementation,
                                                           &KernelImplementation::name);
  demand(implementation != implementations.end(), "the implementation {} is not available",
         quote(record.implementation));
  Decider::Wishes wishes;
  for (const Decision& decision : record.decisions) wishes[decision.name] = decision.value;
  Candidate made = make_candidate(*implementation, std::move(wishes));
  demand(made.record.expressions == record.expressions, "the implementation {} has changed",
         quote(record.implementation));
  ScheduledKernel& kernel = made.kernel;
  if (kernel.schedule.trace() != record.trace) {
    kernel.schedule = schedule_of(without_steps(kernel.schedule));
    try {
      kernel.schedule.replay(record.trace);
      check_lowering(state_of(kernel.schedule), target);
    } catch (const Error& error) {
      const std::string_view message = error.what();
      demand(false, "its trace is refused: {}", message.substr(0, message.find('\n')));
    }
  }
  return {std::move(kernel), record};
}

}  // namespace tw
