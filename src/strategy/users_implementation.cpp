// A user's implementation of one node, with whatever has been fused to that node.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "ir/simplify.h"
#include "schedule/steps.h"
#include "strategy/candidates.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"
#include "strategy/gpu/loops.h"
#include "strategy/implement.h"
#include "support/check.h"
#include "support/text.h"
#include "te/guard.h"
#include "tilewright/network.h"

namespace tw {
namespace {

/// What the user's function gave, and the same over the tensors that the kernel really has.
struct Defined {
  std::vector<Tensor> placeholders;
  std::optional<Schedule> schedule;
  std::vector<Tensor> operands, results;
};

std::string context_of(const Implementation& implementation) {
  return "the implementation " + quote(implementation.name);
}

void check_results(const Draft& draft, const std::vector<Tensor>& results) {
  const std::vector<ValueId>& outputs = draft.anchor().outputs;
  if (results.size() != outputs.size()) {
    throw InvalidModel(
        fmt::format("it gives {} results in place of {}", results.size(), outputs.size()));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorType given{results[i].dtype(), simplify(results[i].shape())};
    const TensorType& wanted = draft.graph()[outputs[i]];
    if (given.dtype == wanted.dtype && same(given.shape, wanted.shape)) continue;
    throw InvalidModel(
        fmt::format("it gives {} in place of {}", to_string(given), to_string(wanted)));
  }
}

/// What holds because the node's operands and results exist: their sizes can be allocated.
ExprMap<bool> known_conditions(const Draft& draft) {
  std::vector<te::Precondition> preconditions;
  for (const auto* values : {&draft.anchor().inputs, &draft.anchor().outputs}) {
    for (const ValueId value : *values) {
      const auto zero = [](const Indices&) { return Expr(0); };
      te::guard_indices(te::compute(draft.graph()[value].shape, zero), preconditions);
    }
  }
  ExprMap<bool> known;
  for (const te::Precondition& p : preconditions) known.emplace(simplify(p.condition), true);
  return known;
}

Defined define_anchor(Draft& draft, const Implementation& implementation) {
  Defined defined;
  for (const ValueId input : draft.anchor().inputs) defined.operands.push_back(draft.tensor(input));
  const auto definition = [&](const std::vector<Tensor>& inputs, const Attrs& attrs) {
    defined.placeholders = inputs;
    defined.schedule = implementation.define(inputs, attrs);
    return state_of(*defined.schedule).outputs;
  };
  OpCall call{defined.operands, draft.anchor().attrs};
  defined.results = define_op("implementation", definition)->define(call);
  const ExprMap<bool> known = known_conditions(draft);
  for (const Requirement& requirement : call.requirements) {
    if (!is_open(requirement) || known.contains(simplify(requirement.condition))) continue;
    throw Unsupported("it needs a check of sizes that the operator does not make: " +
                      to_string(requirement));
  }
  check_results(draft, defined.results);
  return defined;
}

/// For each tensor of the user's schedule, the one of `fused` that stands for it.
std::vector<TensorId> match_tensors(const Defined& defined, const ScheduleState& plain,
                                    const ScheduleState& fused) {
  std::vector<TensorId> matches;
  for (const Tensor& input : plain.inputs) {
    const auto is_it = [&](const Tensor& other) { return same(input, other); };
    const auto found = std::ranges::find_if(defined.placeholders, is_it);
    matches.push_back(found == defined.placeholders.end()
                          ? fused.find(input)
                          : fused.find(defined.operands[found - defined.placeholders.begin()]));
  }
  // Stages were made again in their order, and imperative ones kept their identities.
  std::map<std::uint64_t, Tensor> remade;
  for (const Tensor& stage : te::stages_of(defined.results)) {
    if (!stage->definition->body) remade[stage->id] = stage;
  }
  std::vector<Tensor> computed = defined.operands;
  std::erase_if(computed, te::is_input);
  for (const Tensor& stage : te::stages_of(computed)) remade.erase(stage->id);
  for (const TensorId id : plain.order) {
    const Stage& stage = plain.stages[id];
    ensure(stage.definition->body || !remade.empty(), "a stage of an implementation was lost");
    matches.push_back(fused.find(stage.definition->body ? stage.tensor
                                                        : remade.extract(remade.begin()).mapped()));
    ensure(matches.back() != none, "a stage of an implementation was lost");
  }
  return matches;
}

/// The user's steps in the ids of `fused`. What steps add is numbered in order in both.
std::vector<Step> translate(std::vector<Step> steps, const ScheduleState& plain,
                            const ScheduleState& fused, const std::vector<TensorId>& tensors) {
  std::vector<IterId> loops(plain.iters.size());
  for (const TensorId id : plain.order) {
    const std::vector<IterId>& roots = plain.stages[id].roots;
    for (std::size_t i = 0; i < roots.size(); ++i)
      loops[roots[i]] = fused.stages[tensors[id]].roots.at(i);
  }
  const auto renumber = [](int& id, const std::vector<int>& known, std::size_t count) {
    id = id < std::ssize(known) ? known[id] : static_cast<int>(id - known.size() + count);
  };
  for (Step& step : steps) {
    for (TensorId& id : step.tensors) renumber(id, tensors, fused.stages.size());
    for (IterId& id : step.loops) renumber(id, loops, fused.iters.size());
  }
  // An operand that the kernel computes itself is not in memory to be fetched.
  std::erase_if(steps, [&](const Step& step) {
    return step.kind == StepKind::Prefetch && step.tensors[0] >= std::ssize(fused.inputs);
  });
  return steps;
}

/// The user's stages get the user's steps. Those around them are inlined, or else computed whole.
Schedule with_users_steps(Schedule s, const ScheduleState& users, const Defined& defined,
                          const Target& target) {
  const ScheduleState plain = plain_state(users.inputs, users.outputs);
  const ScheduleState fused = state_of(s);
  const std::vector<TensorId> tensors = match_tensors(defined, plain, fused);
  std::vector<Step> steps = translate(users.trace, plain, fused, tensors);
  for (Step& step : steps) {
    if (!step.variant) continue;
    step.variant = std::make_shared<const ScheduleState>(
        state_of(with_users_steps(s, *step.variant, defined, target)));
  }
  std::set<TensorId> named;
  for (const Step& step : steps) named.insert(step.tensors.begin(), step.tensors.end());
  const std::set<TensorId> own(tensors.begin() + std::ssize(plain.inputs), tensors.end());
  std::vector<Tensor> whole;
  for (auto id = fused.order.rbegin(); id != fused.order.rend(); ++id) {
    const Tensor& stage = fused.stages[*id].tensor;
    if (own.contains(*id)) continue;
    if (fused.is_output(*id) || named.contains(*id) || !te::is_injective(stage)) {
      whole.push_back(stage);
    } else {
      s.compute_inline(stage);
    }
  }
  s = schedule_of(apply_with_decisions(state_of(s), steps));
  for (const Tensor& stage : whole) {
    if (!target.is_gpu()) {
      cpu::schedule_nest(s, cpu::nest_of(s, stage), target);
    } else if (stage.rank() > 0) {
      gpu::spread_over_grid(s, s.get_loops(stage), gpu::block_threads);
    }
  }
  return s;
}

ScheduledKernel build(const Implementation& implementation, const Setting& setting,
                      const Group& group) {
  Draft draft(setting, group);
  const Defined defined = define_anchor(draft, implementation);
  draft.provide(defined.results);
  if (state_of(*defined.schedule).trace.empty()) {
    ScheduledKernel kernel = as_defined(draft);
    kernel.implementation = implementation.name;
    return kernel;
  }
  const auto is_dense = [&](ValueId value) { return !setting.strides.contains(value); };
  const bool stores_itself =
      &draft.last() == &draft.anchor() && std::ranges::all_of(draft.last().outputs, is_dense);
  const std::vector<Tensor> outputs = stores_itself ? defined.results : defined_outputs(draft);
  ScheduledKernel kernel = draft.finish(
      with_users_steps(draft.begin(outputs), state_of(*defined.schedule), defined, setting.target),
      implementation.name, count_flops(outputs));
  kernel.origin = "user";
  return kernel;
}

}  // namespace

bool applies(const Implementation& implementation, const Graph& graph, const Node& node,
             const Target& target) {
  if (!node.is(implementation.op) || node.pattern == Pattern::Structural ||
      specificity(implementation.target, target) < 0) {
    return false;
  }
  if (!implementation.condition) return true;
  std::vector<Tensor> operands;
  for (const ValueId input : node.inputs) {
    operands.push_back(te::placeholder(graph[input].shape, graph[input].dtype));
  }
  return with_context([&] { return "the condition of " + context_of(implementation); },
                      [&] { return implementation.condition(operands, node.attrs); });
}

KernelImplementation users_implementation(const Implementation& implementation,
                                          const Setting& setting, const Group& group) {
  const auto make = [&implementation, &setting, &group] {
    return with_context([&] { return context_of(implementation); },
                        [&] { return build(implementation, setting, group); });
  };
  return {implementation.name, implementation.priority, make, 0,
          specificity(implementation.target, setting.target)};
}

}  // namespace tw
