#include "tune/contenders.h"

#include <algorithm>

#include "driver/build.h"
#include "driver/build_library.h"
#include "driver/operands.h"
#include "import/pin_inputs.h"
#include "ir/simplify.h"
#include "ir/stmt.h"
#include "offload/region.h"
#include "passes/partition.h"
#include "runner/trial_data.h"
#include "strategy/chooser.h"
#include "support/text.h"
#include "te/tables.h"

namespace tw::tuning {
namespace {

constexpr std::int64_t default_size = 128;

/// Larger constants of floats are made up, which saves sending them with each trial. Smaller ones
/// may be scales or variances, for which not just any number will do.
constexpr std::size_t max_sent_floats = 32 << 10;

/// `sizes` may have overruled the shape of what was given.
void fill(runner::TrialInput& input, const Array& given) {
  if (given.shape() == input.shape) input.contents = given;
}

}  // namespace

std::int64_t Sizes::of(const Expr& size) const {
  const Expr value = simplify(transform(substitute(size, own_), [&](const Expr& node) {
    if (node->kind != Kind::Var) return node;
    const auto found = values_.find(node->name);
    return integer(node.dtype(), found == values_.end() ? default_size : found->second);
  }));
  return std::max<std::int64_t>(as_integer(value).value_or(default_size), 0);
}

Ints Sizes::of(const Shape& shape) const {
  Ints result;
  for (const Expr& size : shape) result.push_back(of(size));
  return result;
}

TensorType Excerpt::stored_type(ValueId value) const {
  const Value& type = setting.graph[value];
  const auto strides = setting.strides.find(value);
  if (strides == setting.strides.end()) return {type.dtype, to_shape(sizes_.of(type.shape))};
  Expr span = 1;
  for (int axis = 0; axis < type.rank(); ++axis)
    span = span + (type.shape[axis] - 1) * strides->second[axis];
  return {type.dtype, to_shape(sizes_.of(Shape{span}))};
}

runner::TrialInput Excerpt::describe(ValueId value) const {
  const TensorType type = stored_type(value);
  runner::TrialInput input{value, type.dtype, sizes_.of(type.shape), setting.foldable[value]};
  const std::optional<Array>& constant = setting.graph[value].constant;
  if (constant && (!is_float(type.dtype) || constant->bytes() <= max_sent_floats))
    input.contents = *constant;
  return input;
}

Array Excerpt::packer(const Schedule& packing) {
  const std::string key = structural_key(state_of(packing));
  if (const std::scoped_lock lock(mutex_); packers_.contains(key)) return packers_.at(key);
  const Tensor& from = state_of(packing).inputs[0];
  const Tensor& to = state_of(packing).outputs[0];
  Program program;
  program.body.inputs = {program.add_buffer({from.dtype(), from.shape()})};
  program.body.outputs = {program.add_buffer({to.dtype(), simplify(to.shape())})};
  program.body.actions.push_back({.kernel = KernelCall{packing, {.ops = {"pack"}}},
                                  .inputs = program.body.inputs,
                                  .outputs = program.body.outputs});
  const Array library =
      join_bytes(build_library(program, {{"weights"}, {"packed"}}, setting.target.host()).pieces);
  const std::scoped_lock lock(mutex_);
  return packers_[key] = library;
}

/// The kernels stay general, as in the model, and the entry function tells them their sizes.
Array Excerpt::link(Program program, const Exprs& symbols) const {
  for (const Expr& symbol : symbols)
    program.derived_sizes[symbol] = integer(symbol.dtype(), sizes_.of(symbol));
  Names names;
  for (Port& port : program.body.inputs) {
    port.type.shape = to_shape(sizes_.of(port.type.shape));
    names.inputs.push_back(std::to_string(names.inputs.size()));
  }
  for (Port& port : program.body.outputs) {
    port.type.shape = to_shape(sizes_.of(port.type.shape));
    names.outputs.push_back(std::to_string(names.outputs.size()));
  }
  return join_bytes(build_library(program, names, setting.target).pieces);
}

runner::Contender Excerpt::compile(const ScheduledKernel& kernel) {
  const ScheduleState& state = state_of(kernel.schedule);
  runner::Contender contender;
  Program program;
  for (std::size_t i = 0; i < kernel.operands.size(); ++i) {
    const KernelInput& operand = kernel.operands[i];
    runner::TrialInput& input = contender.inputs.emplace_back(describe(operand.value));
    if (operand.packing) input.packing = packer(*operand.packing);
    const Tensor& read = state.inputs[i];
    program.body.inputs.push_back(program.add_buffer(
        operand.packing ? TensorType{read.dtype(), read.shape()} : stored_type(operand.value)));
  }
  for (const ValueId value : setting.graph.nodes()[group.nodes.back()].outputs)
    program.body.outputs.push_back(program.add_buffer(stored_type(value)));
  program.body.actions.push_back(
      {.kernel = KernelCall{kernel.schedule, {.ops = {"trial"}}},
       .inputs = with_tables(program, kernel.schedule, program.body.inputs),
       .outputs = program.body.outputs});
  contender.library = link(std::move(program), symbols_of(state));
  return contender;
}

std::optional<runner::Trial> Excerpt::compile_rivals(const Provider& library,
                                                     CompileOptions options) const {
  // A library prepares constant weights once, so here they have to be constants.
  const Node region = make_region(setting.graph, {&group.nodes, 1});
  Graph alone;
  std::map<ValueId, ValueId> values;
  std::vector<runner::TrialInput> inputs;
  std::vector<Stmt> sizes;
  for (const ValueId value : region.inputs) {
    const Value& operand = setting.graph[value];
    const runner::TrialInput input{value, operand.dtype, sizes_.of(operand.shape)};
    if (setting.foldable[value]) {
      values[value] = alone.add_constant(operand.constant ? *operand.constant : make_input(input));
      continue;
    }
    values[value] = alone.add_input("", operand);
    inputs.push_back(input);
    for (const Expr& size : operand.shape) sizes.push_back(evaluate(size));
  }
  for (const NodeId id : group.nodes) {
    const Node& node = setting.graph.nodes()[id];
    Node copy = node;
    for (ValueId& input : copy.inputs) input = values.at(input);
    const TensorType type = setting.graph[node.outputs[0]];
    values[node.outputs[0]] = alone.append(std::move(copy), {&type, 1})[0];
  }
  alone.add_output("", values.at(setting.graph.nodes()[group.nodes.back()].outputs[0]));

  options.records.clear();
  Chooser chooser(options, setting.target);
  const Chooser eager({}, setting.target);
  Refusals refusals;
  const Graph taken = partition(alone, {&library, 1}, {}, refusals, &eager);
  if (std::ranges::none_of(taken.nodes(), [](const Node& node) { return node.is("region"); }))
    return std::nullopt;
  const auto build = [&](const Graph& graph) {
    Program program = plan_program(graph, setting.target, setting.optimize, &chooser);
    run_setup(program);
    return runner::Contender{link(std::move(program), free_names(block(sizes)).variables), inputs};
  };
  return runner::Trial{.baseline = build(alone), .candidate = build(taken), .holds_weights = true};
}

runner::Contender compile_contender(const Schedule& schedule, const Target& target,
                                    const std::map<std::string, Array>& given, const Sizes& sizes) {
  runner::Contender contender{join_bytes(compile_kernel(schedule, target).pieces)};
  for (const Tensor& input : state_of(schedule).inputs) {
    if (te::is_table(input)) continue;
    runner::TrialInput made{std::ssize(contender.inputs), input.dtype(), sizes.of(input.shape())};
    const auto found = given.find(input.name());
    if (found != given.end() && found->second.bytes() <= max_sent_floats) fill(made, found->second);
    contender.inputs.push_back(std::move(made));
  }
  return contender;
}

runner::Contender compile_contender(const Graph& graph, CompileOptions options,
                                    const std::map<std::string, Array>& given, const Sizes& sizes) {
  options.cache = false;
  options.log = [](const std::string&) {};
  const Compiled compiled = compile_graph(pin_inputs(graph, options), options);
  runner::Contender contender{join_bytes(compiled.pieces)};
  for (const TensorInfo& info : compiled.metadata.inputs) {
    runner::TrialInput input{std::ssize(contender.inputs), info.dtype};
    for (const Dim& dim : info.shape) {
      const auto* name = std::get_if<std::string>(&dim);
      input.shape.push_back(name != nullptr ? sizes.of(size_variable(*name))
                                            : std::get<std::int64_t>(dim));
    }
    if (const auto found = given.find(info.name); found != given.end()) fill(input, found->second);
    contender.inputs.push_back(std::move(input));
  }
  return contender;
}

}  // namespace tw::tuning
