// Each launch is a nest: a stage that is computed whole, and those that it computes row by row,
// such as the sums of a softmax. A row belongs to one thread, or to several that work together.
#include <algorithm>
#include <bit>
#include <map>
#include <ranges>

#include "ir/simplify.h"
#include "schedule/state.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/loops.h"

namespace tw::gpu {
namespace {

/// The most elements of a stage to keep for one row. Shared memory holds several such rows.
constexpr std::int64_t max_kept_elements = 1024;

/// A longer row is work for more than one block, unless there are rows enough for all blocks.
constexpr std::int64_t max_row_elements = 16 * 1024L;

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

/// A stage of a nest, with the host's axis that each of its own goes along with, or `none`.
struct Member {
  Tensor tensor;
  std::vector<int> host_axes;
};

struct Nest {
  std::vector<Member> members;  ///< The host, and then its tenants.
  std::vector<int> row_axes;    ///< Of the host. They number the rows.

  const Tensor& host() const { return members[0].tensor; }

  Expr rows() const {
    Shape sizes;
    for (const int axis : row_axes) sizes.push_back(host().shape()[axis]);
    return product(sizes);
  }

  bool numbers_rows(const Member& member, int axis) const {
    return std::ranges::count(row_axes, member.host_axes[axis]) > 0;
  }

  /// How many of a member's elements one row has.
  Expr row_elements(const Member& member) const {
    Shape sizes = member.tensor.shape();
    for (int axis = 0; axis < member.tensor.rank(); ++axis) {
      if (numbers_rows(member, axis)) sizes[axis] = 1;
    }
    return product(sizes);
  }

  bool fits() const {
    const auto is_small = [&](const Member& tenant) {
      const auto elements = as_integer(row_elements(tenant));
      return elements && *elements <= max_kept_elements;
    };
    return !row_axes.empty() && std::ranges::all_of(members | std::views::drop(1), is_small) &&
           (typical(row_elements(members[0])) <= max_row_elements || typical(rows()) >= warp);
  }
};

class NestFinder {
 public:
  explicit NestFinder(Schedule& s) : s_(s) {}

  std::vector<Nest> find() {
    const std::vector<TensorId> order = s_.state().order;
    for (const TensorId id : order | std::views::reverse) {
      if (!join(id)) open(id);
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
    const ScheduleState& state = s_.state();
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
    nest.members.push_back({s_.state().stages[id].tensor, home->host_axes});
    if (!nest.fits()) return false;
    nests_[home->nest] = std::move(nest);
    homes_[id] = *home;
    return true;
  }

  void open(TensorId id) {
    const Tensor stage = s_.state().stages[id].tensor;
    std::vector<int> axes(stage.rank());
    for (int axis = 0; axis < stage.rank(); ++axis) axes[axis] = axis;
    homes_[id] = {static_cast<int>(nests_.size()), axes};
    nests_.push_back({{{stage, axes}}, axes});
    if (!s_.state().stages[id].definition->reduction || axes.empty()) return;
    // The totals stay in registers, and are stored once.
    const Tensor totals = s_.cache_write(stage);
    nests_.back().members.push_back({totals, axes});
    homes_[s_.state().find(totals)] = homes_[id];
  }

  Schedule& s_;
  std::vector<Nest> nests_;
  std::map<TensorId, Home> homes_;
};

const Definition& definition_of(const Schedule& s, const Tensor& stage) {
  return *s.state().stages[s.state().find(stage)].definition;
}

std::int64_t reduction_length(const Definition& definition) {
  Shape sizes;
  if (!definition.reduction) return 1;
  for (const Expr& axis : definition.reduction->axes) sizes.push_back(axis->extent);
  return typical(product(sizes));
}

/// How the threads of a block are divided among rows.
struct Teams {
  std::int64_t rows = block_threads;
  std::int64_t threads = 1;   ///< Of one row.
  bool rows_adjacent = true;  ///< Whether neighbouring threads take different rows.
};

/// Whether a reduction reads neighbouring memory for neighbouring rows.
bool has_adjacent_rows(const Nest& nest, const Member& member, const Definition& definition) {
  for (int axis = member.tensor.rank(); axis-- > 0;) {
    if (!nest.numbers_rows(member, axis) || is_constant(member.tensor.shape()[axis], 1)) continue;
    bool found = false;
    visit(definition.value, [&](const Expr& node) {
      const auto is_used = [&](const Expr& k) { return uses(node, k); };
      found = found ||
              (node->kind == Kind::Load && runs_along(node, definition.axes[axis]) &&
               (!definition.reduction || std::ranges::any_of(definition.reduction->axes, is_used)));
    });
    return found;
  }
  return false;
}

Teams choose_teams(const Schedule& s, const Nest& nest) {
  const auto work = [&](const Member& member) {
    return std::max(typical(nest.row_elements(member)),
                    reduction_length(definition_of(s, member.tensor)));
  };
  const Member& longest =
      *std::ranges::max_element(nest.members.rbegin(), nest.members.rend(), {}, work);
  const Definition& definition = definition_of(s, longest.tensor);
  const std::int64_t length = work(longest);
  const std::int64_t rows = typical(nest.rows());
  if (length < warp) return {};
  // A thread has at least four elements, to repay the combining.
  const std::int64_t useful = std::bit_floor<std::uint64_t>(length / 4);
  if (has_adjacent_rows(nest, longest, definition)) {
    if (rows >= busy_threads) return {};
    const std::int64_t across = std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(rows), warp);
    return {across, std::min(block_threads / across, useful), true};
  }
  const bool short_runs = definition.reduction && !definition.reduction->axes.empty() &&
                          typical(definition.reduction->axes.back()->extent) < warp;
  if (short_runs && rows >= busy_threads) return {};
  const std::int64_t threads = std::clamp(useful, warp, block_threads);
  return {block_threads / threads, threads, false};
}

/// Spreads a stage's part of one row over the row's threads.
void share_row(Schedule& s, const Nest& nest, const Member& member,
               const std::vector<Loop>& spatial, const std::vector<Loop>& reducing,
               std::int64_t threads, GpuAxis axis) {
  if (threads == 1) return;
  const std::int64_t elements = typical(nest.row_elements(member));
  if (!reducing.empty() && reduction_length(definition_of(s, member.tensor)) > elements &&
      elements < threads) {
    reduce_over_threads(s, reducing, threads, axis);
  } else if (!spatial.empty() && elements > 1) {
    spread_over_threads(s, spatial, threads, axis);
  }
}

void schedule_rows(Schedule& s, const Nest& nest) {
  const Teams teams = choose_teams(s, nest);
  const GpuAxis within = teams.rows_adjacent ? GpuAxis::ThreadY : GpuAxis::ThreadX;
  const std::vector<Loop> loops = s.get_loops(nest.host());
  std::vector<Loop> outer;
  std::vector<Loop> inner;
  for (int axis = 0; axis < nest.host().rank(); ++axis) {
    (nest.numbers_rows(nest.members[0], axis) ? outer : inner).push_back(loops[axis]);
  }
  std::vector<Loop> order = outer;
  order.insert(order.end(), inner.begin(), inner.end());
  s.reorder(order);
  const auto [block, row] = s.split(s.fuse(outer), teams.rows);
  s.bind(block, GpuAxis::BlockX);
  s.bind(row, teams.rows_adjacent ? GpuAxis::ThreadX : GpuAxis::ThreadY);
  share_row(s, nest, nest.members[0], inner, {}, teams.threads, within);
  for (const Member& tenant : nest.members | std::views::drop(1)) {
    const std::vector<Loop> own = s.get_loops(tenant.tensor);
    s.compute_at(tenant.tensor, row);
    const auto first_reducing = own.begin() + tenant.tensor.rank();
    share_row(s, nest, tenant, {own.begin(), first_reducing}, {first_reducing, own.end()},
              teams.threads, within);
  }
}

/// A thread takes a vector of elements, if that leaves threads enough.
void schedule_elements(Schedule& s, const Tensor& stage) {
  std::vector<Loop> loops = s.get_loops(stage);
  const Expr elements = product(stage.shape());
  if (typical(elements) >= busy_threads && lanes_in(stage.shape().back()) > 1) {
    const auto [vector, lane] = s.split(loops.back(), vector_lanes);
    s.vectorize(lane);
    loops.back() = vector;
  }
  spread_over_grid(s, loops, block_threads);
}

/// Each point gets a block if it has independent loops to share out, and otherwise a thread.
void schedule_statements(Schedule& s, const Tensor& stage, const Stmt& body) {
  bool shares = false;
  visit(body, [&](const Stmt& stmt) { shares = shares || stmt->loop == LoopKind::Independent; });
  const std::vector<Loop> loops = s.get_loops(stage);
  if (shares) {
    s.bind(s.fuse(loops), GpuAxis::BlockX);
  } else {
    spread_over_grid(s, loops, 2 * warp);
  }
}

void schedule_nest(Schedule& s, const Nest& nest) {
  const Definition definition = definition_of(s, nest.host());
  const std::vector<Loop> loops = s.get_loops(nest.host());
  if (loops.empty()) return;
  if (definition.body) return schedule_statements(s, nest.host(), definition.body);
  if (definition.reduction) return reduce_over_threads(s, loops, block_threads, GpuAxis::ThreadX);
  if (nest.members.size() == 1) return schedule_elements(s, nest.host());
  schedule_rows(s, nest);
}

}  // namespace

void auto_schedule(Schedule& s) {
  const std::vector<TensorId> order = s.state().order;
  for (const TensorId id : order | std::views::reverse) {
    if (is_worth_inlining(s.state(), id)) s.compute_inline(Tensor(s.state().stages[id].tensor));
  }
  for (const Nest& nest : NestFinder(s).find()) schedule_nest(s, nest);
}

}  // namespace tw::gpu
