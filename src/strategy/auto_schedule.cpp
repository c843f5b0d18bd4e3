// Decides where each stage is computed. cpu/loops.h arranges the loops of each nest.
#include "strategy/auto_schedule.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "ir/simplify.h"
#include "schedule/state.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"

namespace tw {
namespace {

/// A stage of this many operations or fewer costs less to repeat than to store.
constexpr std::int64_t cheap_operations = 2;

/// The distinct loads of `tensor` in a definition.
std::vector<Expr> loads_of(const Tensor& tensor, const Definition& reader) {
  ExprMap<bool> seen;
  std::vector<Expr> loads;
  visit_exprs(te::as_statement(reader), [&](const Expr& node) {
    if (node->kind != Kind::Load || !same(node->tensor, tensor)) return;
    const Expr load = simplify(node);
    if (seen.emplace(load, true).second) loads.push_back(load);
  });
  return loads;
}

bool is_worth_inlining(const ScheduleState& state, TensorId id) {
  const Stage& stage = state.stages[id];
  if (state.is_output(id) || stage.definition->body || stage.definition->reduction) return false;
  if (count_operations(stage.definition->value) <= cheap_operations) return true;
  double reads = 0;
  for (const TensorId consumer : state.consumers(id)) {
    const Definition& reader = *state.stages[consumer].definition;
    if (reader.body) return false;
    reads += static_cast<double>(loads_of(stage.tensor, reader).size()) * count_points(reader);
  }
  return reads < 2 * count_points(*stage.definition);
}

/// A stage's place in a nest: for each of its axes, the host's axis that it goes along with.
struct Membership {
  int nest = none;
  std::vector<int> host_axes;
};

/// Where a stage could go. It can join a nest only if all its readers are in that one.
Membership find_membership(const ScheduleState& state, TensorId id,
                           const std::map<TensorId, Membership>& members) {
  const Stage& stage = state.stages[id];
  if (state.is_output(id) || stage.definition->body) return {};
  Membership result;
  for (const TensorId consumer : state.consumers(id)) {
    const Membership& theirs = members.at(consumer);
    const Definition& reader = *state.stages[consumer].definition;
    if (reader.body || (result.nest != none && result.nest != theirs.nest)) return {};
    for (const Expr& load : loads_of(stage.tensor, reader)) {
      std::vector<int> axes;
      for (const Expr& index : load->args) {
        const auto found =
            std::ranges::find_if(reader.axes, [&](const Expr& axis) { return same(axis, index); });
        axes.push_back(found == reader.axes.end() ? none
                                                  : theirs.host_axes[found - reader.axes.begin()]);
      }
      if (result.nest == none) result = {theirs.nest, axes};
      for (std::size_t axis = 0; axis < axes.size(); ++axis) {
        if (axes[axis] != result.host_axes[axis]) result.host_axes[axis] = none;
      }
    }
  }
  return result;
}

/// Fails if the stage would leave the nest no loop to be computed in.
bool join(cpu::Nest& nest, const Tensor& stage, const Membership& membership) {
  std::vector<int> shared = nest.shared_axes;
  std::erase_if(shared,
                [&](int axis) { return std::ranges::count(membership.host_axes, axis) == 0; });
  if (shared.empty()) return false;
  nest.shared_axes = std::move(shared);
  nest.tenants.push_back(stage);
  return true;
}

std::vector<cpu::Nest> form_nests(Schedule& s) {
  std::vector<cpu::Nest> nests;
  std::map<TensorId, Membership> members;
  const std::vector<TensorId> order = s.state().order;
  for (const TensorId id : order | std::views::reverse) {
    const Tensor stage = s.state().stages[id].tensor;
    const Membership& membership = members[id] = find_membership(s.state(), id, members);
    if (membership.nest != none && join(nests[membership.nest], stage, membership)) continue;

    members[id] = {static_cast<int>(nests.size())};
    for (int axis = 0; axis < stage.rank(); ++axis) members[id].host_axes.push_back(axis);
    nests.push_back(cpu::nest_of(s, stage));
    if (s.state().stages[id].definition->reduction) {
      // The totals stay in registers, and are stored once.
      nests.back().tenants.push_back(s.cache_write(stage));
      members[s.state().find(nests.back().tenants.back())] = members[id];
    }
  }
  return nests;
}

}  // namespace

void auto_schedule(Schedule& s, const Target& target) {
  if (target.is_gpu()) return gpu::auto_schedule(s);
  const std::vector<TensorId> order = s.state().order;
  for (const TensorId id : order | std::views::reverse) {
    if (is_worth_inlining(s.state(), id)) s.compute_inline(Tensor(s.state().stages[id].tensor));
  }
  for (const cpu::Nest& nest : form_nests(s)) cpu::schedule_nest(s, nest, target);
}

Schedule auto_schedule(std::vector<Tensor> inputs, std::vector<Tensor> outputs,
                       const Target& target) {
  Schedule schedule(std::move(inputs), std::move(outputs));
  auto_schedule(schedule, target);
  return schedule;
}

}  // namespace tw
