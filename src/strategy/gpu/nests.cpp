#include "strategy/gpu/nests.h"

#include <map>
#include <ranges>
#include <set>

#include "ir/simplify.h"
#include "strategy/accesses.h"
#include "strategy/estimate.h"
#include "strategy/gpu/loops.h"

namespace tw::gpu {
namespace {

/// The most elements of a stage to keep for one row. Shared memory holds several such rows.
constexpr std::int64_t max_kept_elements = 1024;

/// A longer row is work for more than one block, unless there are rows enough for all blocks.
constexpr std::int64_t max_row_elements = 16 * 1024L;

bool tests_floats_for_equality(const Definition& definition) {
  bool found = false;
  visit_exprs(te::as_statement(definition), [&](const Expr& node) {
    found = found || (node->kind == Kind::Eq && is_float(node->args[0].dtype()));
  });
  return found;
}

/// Arithmetic is cheaper than memory, so an element may be computed twice. But two copies of a
/// formula need not round alike, and then an extreme would not be found again.
bool is_worth_inlining(const ScheduleState& state, TensorId id) {
  const Stage& stage = state.stages[id];
  if (state.is_output(id) || stage.definition->body || stage.definition->reduction) return false;
  if (count_operations(stage.definition->value) <= 2) return true;
  double reads = 0;
  double most = 3;
  for (const TensorId consumer : state.consumers(id)) {
    const Definition& reader = *state.stages[consumer].definition;
    if (reader.body) return false;
    if (tests_floats_for_equality(reader)) most = 2;
    reads += static_cast<double>(loads_of(stage.tensor, reader).size()) * count_points(reader);
  }
  return reads < most * count_points(*stage.definition);
}

/// Has many blocks work on a few long reductions. Gives the stages of their partial results.
std::set<TensorId> divide_long_reductions(Schedule& s, const Gpu& gpu) {
  constexpr std::int64_t part = 16 * block_threads;
  std::set<TensorId> partials;
  const std::vector<TensorId> order = state_of(s).order;
  for (const TensorId id : order) {
    const Tensor stage = state_of(s).stages[id].tensor;
    if (reduction_length(definition_of(s, stage)) <= max_row_elements ||
        typical(product(stage.shape())) >= gpu.warp) {
      continue;
    }
    const std::vector<Loop> loops = s.get_loops(stage);
    const Loop parts = s.split(s.fuse({loops.begin() + stage.rank(), loops.end()}), part).first;
    const Tensor partial = s.rfactor(parts);
    partials.insert(state_of(s).find(partial));
  }
  return partials;
}

bool fits(const Nest& nest, const Gpu& gpu) {
  const auto is_small = [&](const Member& tenant) {
    const auto elements = as_integer(nest.row_elements(tenant));
    return elements && *elements <= max_kept_elements;
  };
  return !nest.row_axes.empty() &&
         std::ranges::all_of(nest.members | std::views::drop(1), is_small) &&
         (typical(nest.row_elements(nest.members[0])) <= max_row_elements ||
          typical(nest.rows()) >= gpu.warp);
}

class NestFinder {
 public:
  NestFinder(Schedule& s, const Gpu& gpu, std::set<TensorId> whole)
      : s_(s), gpu_(gpu), whole_(std::move(whole)) {}

  std::vector<Nest> find() {
    const std::vector<TensorId> order = state_of(s_).order;
    for (const TensorId id : order | std::views::reverse) {
      if (whole_.contains(id) || !join(id)) open(id);
    }
    return std::move(nests_);
  }

 private:
  struct Home {
    int nest;
    std::vector<int> host_axes;
  };

  /// A stage can join a nest only if all its readers are in that one.
  std::optional<Home> find_home(TensorId id) const {
    const ScheduleState& state = state_of(s_);
    std::optional<Home> home;
    if (state.is_output(id) || state.stages[id].definition->body) return {};
    for (const TensorId consumer : state.consumers(id)) {
      const Home& theirs = homes_.at(consumer);
      const Definition& reader = *state.stages[consumer].definition;
      if (reader.body || (home && home->nest != theirs.nest)) return {};
      for (const Expr& load : loads_of(state.stages[id].tensor, reader)) {
        std::vector<int> axes;
        for (const Expr& index : load->args) {
          const auto found = std::ranges::find_if(
              reader.axes, [&](const Expr& axis) { return same(axis, index); });
          axes.push_back(
              found == reader.axes.end() ? none : theirs.host_axes[found - reader.axes.begin()]);
        }
        if (!home) home = {theirs.nest, axes};
        for (std::size_t axis = 0; axis < axes.size(); ++axis) {
          if (axes[axis] != home->host_axes[axis]) home->host_axes[axis] = none;
        }
      }
    }
    return home;
  }

  bool join(TensorId id) {
    const std::optional<Home> home = find_home(id);
    if (!home) return false;
    Nest nest = nests_[home->nest];
    std::erase_if(nest.row_axes, [&](int axis) {
      return !is_constant(nest.host().shape()[axis], 1) &&
             std::ranges::count(home->host_axes, axis) == 0;
    });
    nest.members.push_back({state_of(s_).stages[id].tensor, home->host_axes});
    if (!fits(nest, gpu_)) return false;
    nests_[home->nest] = std::move(nest);
    homes_[id] = *home;
    return true;
  }

  void open(TensorId id) {
    const Tensor stage = state_of(s_).stages[id].tensor;
    std::vector<int> axes(stage.rank());
    for (int axis = 0; axis < stage.rank(); ++axis) axes[axis] = axis;
    homes_[id] = {static_cast<int>(nests_.size()), axes};
    nests_.push_back({{{stage, axes}}, axes});
    if (!state_of(s_).stages[id].definition->reduction || axes.empty()) return;
    // The totals stay in registers, and are stored once.
    const Tensor totals = s_.cache_write(stage);
    nests_.back().members.push_back({totals, axes});
    homes_[state_of(s_).find(totals)] = homes_[id];
  }

  Schedule& s_;
  const Gpu& gpu_;
  std::set<TensorId> whole_;  ///< Stages that are to join no nest.
  std::vector<Nest> nests_;
  std::map<TensorId, Home> homes_;
};

}  // namespace

std::int64_t reduction_length(const Definition& definition) {
  Shape sizes;
  if (!definition.reduction) return 1;
  for (const Expr& axis : definition.reduction->axes) sizes.push_back(axis->extent);
  return typical(product(sizes));
}

std::vector<Nest> form_nests(Schedule& s, const Gpu& gpu) {
  const std::vector<TensorId> order = state_of(s).order;
  for (const TensorId id : order | std::views::reverse) {
    if (is_worth_inlining(state_of(s), id)) s.compute_inline(Tensor(state_of(s).stages[id].tensor));
  }
  return NestFinder(s, gpu, divide_long_reductions(s, gpu)).find();
}

}  // namespace tw::gpu
