#include "schedule/state.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/simplify.h"
#include "te/tables.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// A larger factor is cut to the extent, so that products of factors cannot overflow.
constexpr std::int64_t max_plain_factor = 1 << 14;

}  // namespace

TensorId ScheduleState::find(const Tensor& tensor) const {
  for (TensorId id = 0; id < std::ssize(stages); ++id) {
    const Stage& stage = stages[id];
    if (same(tensor, stage.tensor)) return id;
    if (stage.definition && is_among(tensor, stage.definition->outputs)) return id;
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
  stage.roots.clear();
  stage.relations.clear();
  for (const Expr& axis : all_axes(definition)) {
    const bool reduces = stage.roots.size() >= definition.axes.size();
    stage.roots.push_back(static_cast<IterId>(iters.size()));
    iters.push_back({id, axis->name, reduces});
  }
  stage.loops = stage.roots;
  redefine(id, std::move(definition));
}

void ScheduleState::redefine(TensorId id, Definition definition) {
  stages[id].reads = te::producers(definition);
  stages[id].definition = std::make_shared<const Definition>(std::move(definition));
}

Expr threads() {
  return make_expr({.kind = Kind::Var, .name = "threads", .id = 0, .nonnegative = true});
}

ScheduleState plain_state(std::vector<Tensor> inputs, std::vector<Tensor> outputs) {
  ScheduleState state{variable("schedule")->id, std::move(inputs), std::move(outputs)};
  for (const Tensor& input : state.inputs) {
    if (!te::is_input(input) || state.find(input) != none) {
      throw InvalidModel(
          fmt::format("the input {:?} is computed, or is listed twice", input.name()));
    }
    state.stages.push_back({input});
  }
  for (const Tensor& output : state.outputs) {
    const auto is_it = [&](const Tensor& other) { return same(output, other); };
    if (te::is_input(output) || std::ranges::count_if(state.outputs, is_it) > 1) {
      throw InvalidModel(
          fmt::format("the output {:?} is a placeholder, or is listed twice", output.name()));
    }
  }
  std::vector<Tensor> with_tables = state.inputs;
  for (const Tensor& tensor : te::stages_of(state.outputs)) {
    state.order.push_back(static_cast<TensorId>(state.stages.size()));
    state.stages.push_back({tensor});
    state.define(state.order.back(), *tensor->definition);
    for (const Tensor& read : state.stages.back().reads) {
      if (state.find(read) != none || is_among(read, with_tables)) continue;
      if (te::is_table(read)) {
        with_tables.push_back(read);
        continue;
      }
      throw InvalidModel(fmt::format("{:?} reads {:?}, which is not among the inputs",
                                     tensor.name(), read.name()));
    }
  }
  if (with_tables.size() == state.inputs.size()) return state;
  return plain_state(std::move(with_tables), std::move(state.outputs));
}

Expr split_factor(const Relation& split, const Expr& extent) {
  if (split.counts_pieces) return simplify(max(ceil_div(extent, split.factor), 1));
  if (as_integer(split.factor) && as_integer(split.factor) <= max_plain_factor) return split.factor;
  return simplify(max(min(extent, split.factor), 1));
}

std::map<IterId, Expr> full_extents(const Stage& stage) {
  const Indices axes = all_axes(*stage.definition);
  std::map<IterId, Expr> extents;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    extents[stage.roots[axis]] = simplify(max(axes[axis]->extent, 0));
  }
  for (const Relation& relation : stage.relations) {
    if (relation.fuses) {
      extents[relation.whole] = simplify(extents[relation.outer] * extents[relation.inner]);
      continue;
    }
    const Expr& whole = extents[relation.whole];
    const Expr factor = split_factor(relation, whole);
    extents[relation.outer] = simplify(ceil_div(whole, factor));
    extents[relation.inner] = as_integer(whole) > 0 ? simplify(min(factor, whole)) : factor;
  }
  return extents;
}

}  // namespace tw
