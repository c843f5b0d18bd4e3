#include "schedule/state.h"

#include <algorithm>

namespace tw {

TensorId ScheduleState::find(const Tensor& tensor) const {
  const auto is_it = [&](const Tensor& other) { return same(tensor, other); };
  for (TensorId id = 0; id < std::ssize(stages); ++id) {
    const Stage& stage = stages[id];
    if (is_it(stage.tensor)) return id;
    if (stage.definition && std::ranges::any_of(stage.definition->outputs, is_it)) return id;
  }
  return none;
}

bool ScheduleState::is_output(TensorId stage) const {
  return std::ranges::any_of(outputs, [&](const Tensor& output) { return find(output) == stage; });
}

std::vector<TensorId> ScheduleState::consumers(TensorId stage) const {
  const Stage& producer = stages[stage];
  const bool imperative = producer.definition && producer.definition->body;
  const auto is_result = [&](const Tensor& read) {
    return imperative ? find(read) == stage : same(read, producer.tensor);
  };
  std::vector<TensorId> result;
  for (const TensorId id : order) {
    if (std::ranges::any_of(stages[id].reads, is_result)) result.push_back(id);
  }
  return result;
}

int ScheduleState::position(IterId loop) const {
  const std::vector<IterId>& loops = stages[iters[loop].stage].loops;
  const auto found = std::ranges::find(loops, loop);
  return found == loops.end() ? none : static_cast<int>(found - loops.begin());
}

std::vector<IterId> ScheduleState::loops_around(TensorId stage) const {
  const IterId loop = stages[stage].compute_at;
  return loop == none ? std::vector<IterId>{} : path_to(loop);
}

std::vector<IterId> ScheduleState::path_to(IterId loop) const {
  std::vector<IterId> path = loops_around(iters[loop].stage);
  const std::vector<IterId>& own = stages[iters[loop].stage].loops;
  path.insert(path.end(), own.begin(), own.begin() + position(loop) + 1);
  return path;
}

void ScheduleState::define(TensorId id, Definition definition) {
  Stage& stage = stages[id];
  stage.reads = te::producers(definition);
  stage.roots.clear();
  stage.relations.clear();
  for (const Expr& axis : all_axes(definition)) {
    const bool reduces = stage.roots.size() >= definition.axes.size();
    stage.roots.push_back(static_cast<IterId>(iters.size()));
    iters.push_back({id, axis->name, reduces});
  }
  stage.loops = stage.roots;
  stage.definition = std::make_shared<const Definition>(std::move(definition));
}

Indices all_axes(const Definition& definition) {
  Indices axes = definition.axes;
  if (const auto& reduction = definition.reduction) {
    axes.insert(axes.end(), reduction->axes.begin(), reduction->axes.end());
  }
  return axes;
}

Definition map_exprs(Definition definition, const ExprFunction& function) {
  if (definition.body) {
    definition.body = map_exprs(definition.body, function);
    return definition;
  }
  definition.value = function(definition.value);
  definition.where = function(definition.where);
  if (auto& reduction = definition.reduction) {
    for (Expr* part : {&reduction->where, &reduction->identity, &reduction->combine}) {
      *part = function(*part);
    }
  }
  return definition;
}

}  // namespace tw
