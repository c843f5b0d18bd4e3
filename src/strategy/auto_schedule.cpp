// Decides where each stage is computed. The files of cpu/ arrange the loops.
#include "strategy/auto_schedule.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "schedule/decisions.h"
#include "schedule/state.h"
#include "strategy/accesses.h"
#include "strategy/cpu/contractions.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/pipeline.h"
#include "strategy/cpu/stencil.h"
#include "strategy/cpu/transposes.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"

namespace tw {
namespace {

/// A stage of this many operations or fewer costs less to repeat than to store.
constexpr std::int64_t cheap_operations = 2;

constexpr std::int64_t max_planes = 4;

/// Leaves room for the indices and checks that lowering adds.
constexpr int max_inlined_depth = max_expr_depth / 4;

bool is_worth_inlining(const ScheduleState& state, TensorId id) {
  const Stage& stage = state.stages[id];
  if (state.is_output(id) || stage.definition->body || stage.definition->reduction) return false;
  for (const TensorId consumer : state.consumers(id)) {
    const Expr& theirs = state.stages[consumer].definition->value;
    if (theirs.defined() && theirs->depth + stage.definition->value->depth > max_inlined_depth)
      return false;
  }
  if (count_operations(stage.definition->value) <= cheap_operations) return true;
  double reads = 0;
  for (const TensorId consumer : state.consumers(id)) {
    const Definition& reader = *state.stages[consumer].definition;
    if (reader.body) return false;
    reads += static_cast<double>(loads_of(stage.tensor, reader).size()) * count_points(reader);
  }
  const double repeats = reads / count_points(*stage.definition);
  return repeats > 1 && repeats < 10 ? decide(of_stage("inline", id), repeats < 2) : repeats < 2;
}

/// Whether a sum takes rows of the stage that data chooses, as an interpolation does, and may take
/// a good part of them.
bool is_sampled(const ScheduleState& state, TensorId id) {
  const Stage& stage = state.stages[id];
  return std::ranges::any_of(state.consumers(id), [&](TensorId consumer) {
    const Definition& reader = *state.stages[consumer].definition;
    if (!reader.reduction) return false;
    const bool takes_few = as_integers(stage.tensor.shape()) &&
                           4 * count_points(reader) < count_points(*stage.definition);
    const auto is_chosen = [](const Expr& load) {
      return std::ranges::any_of(load->args, [](const Expr& i) { return i->reads_memory; }) &&
             !load->args.back()->reads_memory;
    };
    return !takes_few && std::ranges::any_of(loads_of(stage.tensor, reader), is_chosen);
  });
}

/// Where data chooses among pixels of a stage, a copy by planes leaves each choice fewer vectors to
/// pick from. Whether that repays the copy is for tuning to find.
void copy_by_planes(Schedule& s, TensorId id) {
  const ScheduleState& state = state_of(s);
  const Tensor stage = state.stages[id].tensor;
  const int last = stage.rank() - 1;
  const auto chooses_pixels = [&](TensorId reader) {
    return std::ranges::any_of(loads_of(stage, *state.stages[reader].definition), [&](auto& load) {
      return load->args[last - 1]->reads_memory && !load->args[last]->reads_memory;
    });
  };
  if (last < 1 || as_integer(stage.shape()[last]).value_or(max_planes + 1) > max_planes ||
      std::ranges::none_of(state.consumers(id), chooses_pixels) ||
      !decide(of_stage("planes", id), false)) {
    return;
  }
  std::vector<int> order(stage.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[last - 1], order[last]);
  s.cache_read(stage, {}, order);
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
    if (!members.contains(consumer)) return {};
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

const cpu::Pipeline* pipeline_of(const std::vector<cpu::Pipeline>& pipelines, TensorId id) {
  const auto found =
      std::ranges::find_if(pipelines, [&](const auto& p) { return p.row_axes.contains(id); });
  return found == pipelines.end() ? nullptr : &*found;
}

/// `stages` lists readers first, and so does the result. Those among `hosts` join no other.
std::vector<cpu::Nest> form_nests(Schedule& s, const std::vector<TensorId>& stages,
                                  const std::vector<cpu::Pipeline>& pipelines,
                                  const std::set<TensorId>& hosts, const Target& target) {
  std::vector<cpu::Nest> nests;
  std::map<TensorId, Membership> members;
  // A nest lies in one pipeline or in none, and in one all its stages work on the same row.
  const auto may_join = [&](TensorId id, const Membership& membership) {
    if (membership.nest == none || hosts.contains(id)) return false;
    const TensorId host = state_of(s).find(nests[membership.nest].host);
    const cpu::Pipeline* pipeline = pipeline_of(pipelines, host);
    return pipeline == pipeline_of(pipelines, id) &&
           (pipeline == nullptr ||
            membership.host_axes[pipeline->row_axes.at(id)] == pipeline->row_axes.at(host));
  };
  for (const TensorId id : stages) {
    const Tensor stage = state_of(s).stages[id].tensor;
    const bool stands_alone = cpu::is_interleaved(s, stage, target);
    const Membership& membership = members[id] = find_membership(state_of(s), id, members);
    if (!stands_alone && may_join(id, membership) &&
        join(nests[membership.nest], stage, membership))
      continue;

    members[id] = {static_cast<int>(nests.size())};
    for (int axis = 0; axis < stage.rank(); ++axis) members[id].host_axes.push_back(axis);
    nests.push_back(cpu::nest_of(s, stage));
    if (stands_alone) {
      members.erase(id);
    } else if (state_of(s).stages[id].definition->reduction) {
      // The totals stay in registers, and are stored once.
      nests.back().tenants.push_back(s.cache_write(stage));
      members[state_of(s).find(nests.back().tenants.back())] = members[id];
    }
  }
  return nests;
}

void schedule_variant(Schedule& s, const Target& target, cpu::Assumptions& assumptions) {
  const std::vector<TensorId> order = state_of(s).order;
  std::set<TensorId> hosts;
  for (const TensorId id : order | std::views::reverse) {
    const Tensor stage = state_of(s).stages[id].tensor;
    // Inlined, a transposition would scatter each of those rows over memory.
    if (is_sampled(state_of(s), id) && cpu::is_transpose(s, stage, target)) {
      hosts.insert(id);
    } else if (is_worth_inlining(state_of(s), id) && !cpu::would_slow_tiles(s, id, target)) {
      s.compute_inline(stage);
    } else {
      copy_by_planes(s, id);
    }
  }
  cpu::narrow_searches(s);
  const std::set<TensorId> done = cpu::schedule_contractions(s, target, assumptions);
  for (const TensorId id : std::vector(state_of(s).order)) {
    if (done.contains(id)) continue;
    if (const auto stage = cpu::divide_reduction(s, Tensor(state_of(s).stages[id].tensor), target))
      hosts.insert(state_of(s).find(*stage));
  }
  std::vector<TensorId> rest(state_of(s).order.rbegin(), state_of(s).order.rend());
  std::erase_if(rest, [&](TensorId id) { return done.contains(id); });

  const std::vector<cpu::Pipeline> pipelines = cpu::find_pipelines(state_of(s), rest, target);
  std::map<const cpu::Pipeline*, std::vector<cpu::Nest>> nests;
  for (cpu::Nest& nest : form_nests(s, rest, pipelines, hosts, target)) {
    nests[pipeline_of(pipelines, state_of(s).find(nest.host))].push_back(std::move(nest));
  }
  for (const cpu::Pipeline& pipeline : pipelines)
    cpu::schedule_pipeline(s, pipeline, nests[&pipeline], target);
  for (const cpu::Nest& nest : nests[nullptr]) {
    if (!cpu::schedule_transpose(s, nest, target) && !cpu::schedule_stencil(s, nest, target))
      cpu::schedule_nest(s, nest, target);
  }
}

}  // namespace

void auto_schedule(Schedule& s, const Target& target) {
  if (target.is_gpu()) return gpu::auto_schedule(s, target.gpu);
  cpu::schedule_variants(s, target, schedule_variant);
}

Schedule auto_schedule(std::vector<Tensor> inputs, std::vector<Tensor> outputs,
                       const Target& target) {
  Schedule schedule(std::move(inputs), std::move(outputs));
  auto_schedule(schedule, target);
  return schedule;
}

}  // namespace tw
