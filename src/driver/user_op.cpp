// An operator from a user's tensor expressions, which are trusted no more than a user's kernel is.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "graph/absent_inputs.h"
#include "graph/op.h"
#include "ops/ops.h"
#include "schedule/state.h"
#include "support/text.h"
#include "te/guard.h"
#include "tilewright/network.h"

namespace tw {
namespace {

/// Passes know an operator by its name.
bool is_reserved(const std::string& name) {
  for (const char* structural : {"check", "draw", "read_sizes", "name_sizes", "rank", "sizes", "if",
                                 "loop", "slices", "region", "layout_store", "look_up"}) {
    if (name == structural) return true;
  }
  return std::ranges::any_of(all_ops(), [&](const OpRef& op) { return op->name == name; });
}

/// Each result needs memory of its own.
std::vector<Tensor> as_distinct_stages(std::vector<Tensor> results) {
  if (results.empty()) throw InvalidModel("the operator gives no result");
  for (auto result = results.begin(); result != results.end(); ++result) {
    if (!result->defined()) throw InvalidModel("a result of the operator is undefined");
    const Tensor tensor = *result;
    if (te::is_input(tensor) || is_among(tensor, {results.begin(), result})) {
      *result = te::compute(tensor.shape(), [&](const Indices& i) { return tensor(i); });
    }
  }
  return results;
}

void expect_known_sizes(const ScheduleState& state, const Attrs& attrs) {
  std::vector<Stmt> known;
  for (const Tensor& input : state.inputs) {
    for (const Expr& size : input.shape()) known.push_back(evaluate(size));
  }
  for (const auto& [name, attr] : attrs) {
    if (!std::holds_alternative<Exprs>(attr)) continue;
    for (const Expr& size : std::get<Exprs>(attr)) known.push_back(evaluate(size));
  }
  const Exprs symbols = free_names(block(known)).variables;
  for (const Expr& symbol : symbols_of(state)) {
    if (is_among(symbol, symbols)) continue;
    throw InvalidModel(
        fmt::format("the size {} does not follow from the operator's inputs", quote(symbol->name)));
  }
}

std::vector<Tensor> call_with_gaps(const OpDefinition& definition, std::vector<Tensor> inputs,
                                   Attrs attrs) {
  if (attrs.contains(absent_inputs)) {
    for (const std::int64_t position : attrs.integers(absent_inputs))
      inputs.emplace(inputs.begin() + std::clamp<std::int64_t>(position, 0, std::ssize(inputs)));
    attrs.erase(absent_inputs);
  }
  return definition(inputs, attrs);
}

/// The user's function sees plain placeholders. Its stages are then made again, with their guards,
/// over the tensors that the call really has.
std::vector<Tensor> define_guarded(const OpDefinition& definition, OpCall& call) {
  std::map<std::uint64_t, Tensor> real;
  std::vector<Tensor> inputs;
  for (const Tensor& input : call.inputs) {
    inputs.push_back(
        te::placeholder(input.shape(), input.dtype(), fmt::format("input {}", inputs.size())));
    real[inputs.back()->id] = input;
  }
  std::vector<Tensor> results = as_distinct_stages(call_with_gaps(definition, inputs, call.attrs));
  const ScheduleState state = plain_state(inputs, results);
  const ExprFunction redirect = [&](const Expr& node) {
    const auto found = node->tensor.defined() ? real.find(node->tensor->id) : real.end();
    if (found == real.end()) return node;
    return node->kind == Kind::Load ? found->second(node->args)
                                    : address_of(found->second, node->args);
  };
  std::vector<te::Precondition> preconditions;
  for (const TensorId id : state.order) {
    const Tensor& stage = state.stages[id].tensor;
    Definition guarded = map_exprs(te::guard_indices(stage, preconditions),
                                   [&](const Expr& expr) { return transform(expr, redirect); });
    if (!guarded.body) {
      real[stage->id] = te::define(std::move(guarded), stage.name());
      continue;
    }
    for (const Tensor& result : te::define_statements(std::move(guarded)))
      real[result->id] = result;
  }
  expect_known_sizes(state, call.attrs);
  for (te::Precondition& p : preconditions) {
    call.require(p.condition, std::move(p.message), std::move(p.values));
  }
  for (Tensor& result : results) result = real.at(result->id);
  return results;
}

}  // namespace

OpRef define_op(std::string name, OpDefinition definition, LayoutRule layout) {
  if (name.empty() || is_reserved(name)) {
    throw InvalidInput(
        fmt::format("the name {} is empty or belongs to a built-in operator", quote(name)));
  }
  Op op{.name = std::move(name)};
  op.define = [definition = std::move(definition)](OpCall& call) {
    return define_guarded(definition, call);
  };
  op.follows_layout = layout != nullptr;
  op.layout_rule = std::move(layout);
  op.takes_any_attrs = true;
  return std::make_shared<const Op>(std::move(op));
}

}  // namespace tw
