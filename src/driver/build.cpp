// A user's schedule as a model of one kernel.
#include "driver/build.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "driver/build_library.h"
#include "driver/model.h"
#include "driver/operands.h"
#include "driver/targets.h"
#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "lower/lower.h"
#include "runtime/thread_count.h"
#include "schedule/steps.h"
#include "strategy/auto_schedule.h"
#include "strategy/chooser.h"
#include "strategy/estimate.h"
#include "support/text.h"
#include "te/guard.h"
#include "te/tables.h"
#include "tilewright/build.h"

namespace tw {
namespace {

using Preconditions = std::vector<te::Precondition>;

/// The checks go in before the steps, so that no step can hide a bad index.
ScheduleState with_guards(const ScheduleState& given, Preconditions& preconditions) {
  ScheduleState state = plain_state(given.inputs, given.outputs);
  for (const TensorId id : state.order) {
    state.redefine(id, te::guard_indices(state.stages[id].tensor, preconditions));
  }
  for (Step step : given.trace) {
    if (Preconditions same_ones; step.variant)
      step.variant = std::make_shared<const ScheduleState>(with_guards(*step.variant, same_ones));
    state = apply_step(std::move(state), std::move(step));
  }
  return state;
}

/// The caller gives the sizes of the inputs. One that is a formula, such as `n + 2`, is given as a
/// symbol of its own, from which `n` follows.
class InputSizes {
 public:
  explicit InputSizes(const std::vector<Tensor>& inputs) {
    for (const Tensor& input : inputs) {
      for (const Expr& size : simplify(input.shape())) note(size);
    }
    for (std::size_t round = 0; round < formulas_.size(); ++round) {
      for (const Expr& formula : formulas_) solve(formula);
    }
  }

  ExprMap<Expr> derived;

  Shape given(const Shape& shape) const {
    Shape result = simplify(shape);
    for (Expr& size : result) size = as_integer(size) ? size : symbols_.at(size);
    return result;
  }

  bool is_known(const Expr& symbol) const {
    return symbols_.contains(symbol) || derived.contains(symbol);
  }

  Preconditions preconditions() const {
    Preconditions result;
    for (const Expr& formula : formulas_) {
      const Expr& size = symbols_.at(formula);
      Expr holds = substitute(formula, derived) == size;
      for (const Expr& symbol : free_names(evaluate(formula)).variables) {
        holds = holds & (substitute(symbol, derived) >= 0);
      }
      result.push_back(
          {holds, fmt::format("an input's size is {{}}, which cannot be {}", size->name), {size}});
    }
    return result;
  }

 private:
  void note(const Expr& size) {
    if (as_integer(size) || symbols_.contains(size)) return;
    if (size->reads_memory) throw InvalidModel("the size of an input depends on data");
    symbols_[size] = size->kind == Kind::Var ? size : size_variable(to_string(size));
    if (size->kind != Kind::Var) formulas_.push_back(size);
  }

  void solve(const Expr& formula) {
    Exprs unknown = free_names(evaluate(formula)).variables;
    std::erase_if(unknown, [&](const Expr& symbol) { return is_known(symbol); });
    if (unknown.size() != 1) return;
    const auto stride = linear_stride(formula, unknown[0]);
    if (!stride || !as_integer(*stride)) return;
    const Expr rest = substitute(substitute(formula, {{unknown[0], 0}}), derived);
    derived[unknown[0]] = (symbols_.at(formula) - rest) / *stride;
  }

  ExprMap<Expr> symbols_;
  Exprs formulas_;
};

/// Tensors that were not given names of their own are numbered.
std::vector<std::string> port_names(const std::vector<Tensor>& tensors, bool are_inputs) {
  std::vector<std::string> names;
  std::set<std::string> taken;
  for (const Tensor& tensor : tensors) {
    if (te::is_table(tensor)) continue;
    std::string name = tensor.name();
    if (are_inputs && name != "input" && taken.contains(name)) {
      throw InvalidModel(fmt::format("two inputs are called {}", quote(name)));
    }
    for (int i = 1; !taken.insert(name).second; ++i) name = fmt::format("{}_{}", tensor.name(), i);
    names.push_back(name);
  }
  return names;
}

Names names_of(const Schedule& schedule) {
  return {port_names(state_of(schedule).inputs, true),
          port_names(state_of(schedule).outputs, false)};
}

Program plan_tuned(const Schedule& schedule, const Target& target, const CompileOptions& options) {
  Chooser chooser(options, target);
  const std::vector<KernelImplementation> implementations = implementations_of(schedule, target);
  // Plain loops are only the tensor expressions, and no schedule that the user has chosen.
  const bool is_explicit = implementations.back().is_users() && !state_of(schedule).trace.empty();
  std::string reason;
  const auto tuned = chooser.recall(key_of(schedule, target), implementations,
                                    is_explicit ? &implementations.back() : nullptr, reason);
  Program program = plan_kernel(tuned ? tuned->schedule : schedule, target);
  KernelInfo& info = program.body.actions.back().kernel.value().info;
  if (tuned) info.schedule = tuned->origin;
  info.reason = tuned ? tuned->reason : reason;
  chooser.report(1);
  return program;
}

Schedule default_schedule(std::vector<Tensor> inputs, std::vector<Tensor> outputs,
                          const Target& target) {
  ScheduleState state = state_of(auto_schedule(std::move(inputs), std::move(outputs), target));
  state.is_default = true;
  return schedule_of(std::move(state));
}

/// Of several targets each gets its own default schedule, but a user's steps serve them all.
Compiled compile_for_each(const Schedule& schedule, const CompileOptions& options) {
  const std::vector<Target> targets = resolve_targets(options.target, options.precision);
  const ScheduleState& state = state_of(schedule);
  const Names names = names_of(schedule);
  std::vector<Program> programs;
  for (const Target& target : targets) {
    const Schedule own = state.is_default && targets.size() > 1
                             ? default_schedule(state.inputs, state.outputs, target)
                             : schedule;
    programs.push_back(options.records.empty() ? plan_kernel(own, target)
                                               : plan_tuned(own, target, options));
  }
  return build_library(programs, names, targets);
}

}  // namespace

Program plan_kernel(const Schedule& schedule, const Target& target) {
  const ScheduleState& given = state_of(schedule);
  if (given.outputs.empty()) throw InvalidModel("a kernel needs an output");
  const InputSizes sizes(given.inputs);
  Preconditions preconditions = sizes.preconditions();
  const Schedule guarded = schedule_of(with_guards(given, preconditions));
  for (const Expr& symbol : symbols_of(plain_state(given.inputs, given.outputs))) {
    if (sizes.is_known(symbol)) continue;
    throw InvalidModel(
        fmt::format("the size {} does not follow from the shapes of the inputs; a number that a "
                    "run is given is a te.scalar",
                    quote(symbol->name)));
  }

  Program program{.derived_sizes = sizes.derived};
  Graph checks;
  for (const Tensor& input : given.inputs) {
    if (te::is_table(input)) continue;
    const ValueId checked =
        checks.add_input(input.name(), {input.dtype(), sizes.given(input.shape())});
    program.body.inputs.push_back(program.add_buffer(checks[checked]));
  }
  for (const te::Precondition& precondition : preconditions) {
    checks.require({precondition.condition, precondition.message, precondition.values}, {});
  }
  for (const Node& check : checks.nodes()) program.body.actions.push_back({.node = check});

  KernelInfo info{.ops = {"kernel"},
                  .implementation = "loops",
                  .device = device_name(target.device),
                  .schedule = given.is_default ? "default" : "user"};
  for (const Tensor& output : given.outputs) {
    program.body.outputs.push_back(program.add_buffer({output.dtype(), simplify(output.shape())}));
    info.nodes.push_back(output.name());
  }
  program.body.actions.push_back({.kernel = KernelCall{guarded, info, count_flops(given.outputs)},
                                  .node = {.sources = info.nodes},
                                  .inputs = with_tables(program, guarded, program.body.inputs),
                                  .outputs = program.body.outputs});
  return program;
}

Compiled compile_kernel(const Schedule& schedule, const Target& target) {
  const Names names = names_of(schedule);
  return build_library(plan_kernel(schedule, target), names, target);
}

Schedule auto_schedule(std::vector<Tensor> inputs, std::vector<Tensor> outputs,
                       std::string_view target) {
  ScheduleState state =
      state_of(default_schedule(std::move(inputs), std::move(outputs), resolve_targets(target)[0]));
  state.target = target;
  return schedule_of(std::move(state));
}

std::string to_string(const Schedule& schedule) {
  return to_string(build_loops(state_of(schedule)).body);
}

Model build(const Schedule& schedule, std::string_view target, int threads) {
  CompileOptions options;
  options.target = target;
  options.threads = threads;
  return build(schedule, options);
}

Model build(const Schedule& schedule, const CompileOptions& options) {
  const int count = runtime::thread_count(options.threads);
  CompileOptions own = options;
  if (own.target.empty()) own.target = state_of(schedule).target;
  return make_model(compile_from({}, [&] { return compile_for_each(schedule, own); }), count);
}

}  // namespace tw
