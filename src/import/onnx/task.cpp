#include "import/onnx/task.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "support/text.h"

namespace tw::onnx {
namespace {

void add_nodes(const ScopeRef& scope, std::vector<Step>& steps) {
  for (const NodeProto& node : scope->graph->nodes | std::views::reverse)
    steps.push_back({&node, scope});
}

/// Those of any scope, which can only be too many.
std::unordered_set<std::string_view> names_read(std::span<const Step> steps) {
  std::unordered_set<std::string_view> names;
  const auto note = [&](const Names& list) { names.insert(list.begin(), list.end()); };
  for (const Step& step : steps) {
    note(step.callee ? step.callee->graph->outputs : step.node->inputs);
    for (const AttributeProto& attribute : step.node->attributes) {
      if (attribute.graph && !step.callee) note(attribute.graph->captures);
    }
  }
  return names;
}

}  // namespace

Datum Scope::find(std::string_view name) const {
  if (name.empty()) return {};
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent.get()) {
    if (const auto found = scope->values.find(name); found != scope->values.end()) {
      return found->second;
    }
    // An initializer of a type that is not supported has no value, and is refused only here.
    if (const auto found = scope->unsupported.find(name); found != scope->unsupported.end()) {
      found->second->elements();
    }
  }
  throw InvalidModel(
      fmt::format("{} is not defined by any node, input or initializer", quote(name)));
}

Datum Scope::output(std::string_view name) const {
  Datum datum = find(name);
  if (!datum.defined()) throw InvalidModel("an output of a graph has no value");
  return datum;
}

Task Task::of(const ScopeRef& root) {
  Task task;
  add_nodes(root, task.steps);
  for (const std::string_view name : root->graph->outputs) task.results.push_back({root, name});
  return task;
}

void Task::inline_call(const Step& call, const ScopeRef& callee) {
  steps.push_back({call.node, call.scope, callee});
  add_nodes(callee, steps);
}

Task Task::next_steps(const Step& current, std::size_t count) const {
  Task part{{steps.end() - static_cast<std::ptrdiff_t>(count), steps.end()}};
  std::unordered_set<std::string_view> needed;
  // Most branches stand alone, and need no look at the rest of the graph.
  if (count > 0) needed = names_read(std::span(steps).first(steps.size() - count));
  for (const Result& result : results) needed.insert(result.name);
  const auto note = [&](const Step& step) {
    for (const std::string_view name : step.node->outputs) {
      if (!name.empty() && (count == 0 || needed.contains(name)))
        part.results.push_back({step.scope, name});
    }
  };
  note(current);
  std::ranges::for_each(part.steps, note);
  return part;
}

bool Task::reads_later(std::string_view name, std::size_t count) const {
  return names_read(std::span(steps).first(steps.size() - count)).contains(name);
}

}  // namespace tw::onnx
