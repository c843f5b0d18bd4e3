// Arranges the loops of each nest. A row belongs to one thread, or to a team of them.
#include <algorithm>
#include <bit>
#include <ranges>

#include "schedule/decisions.h"
#include "strategy/accesses.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/nests.h"

namespace tw::gpu {
namespace {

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

Teams choose_teams(const Schedule& s, const Nest& nest, const Gpu& gpu) {
  const auto work = [&](const Member& member) {
    return std::max(typical(nest.row_elements(member)),
                    reduction_length(definition_of(s, member.tensor)));
  };
  const Member& longest =
      *std::ranges::max_element(nest.members.rbegin(), nest.members.rend(), {}, work);
  const Definition& definition = definition_of(s, longest.tensor);
  const std::int64_t length = work(longest);
  const std::int64_t rows = typical(nest.rows());
  if (length < gpu.warp) return {};
  // A thread has at least four elements, to repay the combining.
  const std::int64_t useful = std::bit_floor<std::uint64_t>(length / 4);
  if (has_adjacent_rows(nest, longest, definition)) {
    if (rows >= busy_threads(gpu)) return {};
    const std::int64_t across =
        std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(rows), gpu.warp);
    return {across, std::min(block_threads / across, useful), true};
  }
  const bool short_runs = definition.reduction && !definition.reduction->axes.empty() &&
                          typical(definition.reduction->axes.back()->extent) < gpu.warp;
  if (short_runs && rows >= busy_threads(gpu)) return {};
  const std::int64_t threads =
      decide("threads of a row", std::clamp(useful, gpu.warp, block_threads),
             {gpu.warp, 2 * gpu.warp, 4 * gpu.warp, block_threads});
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

void schedule_rows(Schedule& s, const Nest& nest, const Gpu& gpu) {
  const Teams teams = choose_teams(s, nest, gpu);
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
void schedule_elements(Schedule& s, const Tensor& stage, const Gpu& gpu) {
  std::vector<Loop> loops = s.get_loops(stage);
  const Expr elements = product(stage.shape());
  if (lanes_in(stage.shape().back()) > 1 &&
      decide("vectorize", typical(elements) >= busy_threads(gpu))) {
    const auto [vector, lane] = s.split(loops.back(), vector_lanes);
    s.vectorize(lane);
    loops.back() = vector;
  }
  spread_over_grid(s, loops, block_threads);
}

/// Each point gets a block if it has independent loops to share out, and otherwise a thread.
void schedule_statements(Schedule& s, const Tensor& stage, const Stmt& body, const Gpu& gpu) {
  bool shares = false;
  visit(body, [&](const Stmt& stmt) { shares = shares || stmt->loop == LoopKind::Independent; });
  const std::vector<Loop> loops = s.get_loops(stage);
  if (shares) {
    s.bind(s.fuse(loops), GpuAxis::BlockX);
  } else {
    spread_over_grid(s, loops, 2 * gpu.warp);
  }
}

void schedule_nest(Schedule& s, const Nest& nest, const Gpu& gpu) {
  const Definition definition = definition_of(s, nest.host());
  const std::vector<Loop> loops = s.get_loops(nest.host());
  if (loops.empty()) return;
  if (definition.body) return schedule_statements(s, nest.host(), definition.body, gpu);
  if (definition.reduction) return reduce_over_threads(s, loops, block_threads, GpuAxis::ThreadX);
  if (schedule_product(s, nest, gpu) || schedule_transpose(s, nest, gpu)) return;
  if (nest.members.size() == 1) return schedule_elements(s, nest.host(), gpu);
  schedule_rows(s, nest, gpu);
}

}  // namespace

void auto_schedule(Schedule& s, const Gpu& gpu) {
  for (const Nest& nest : form_nests(s, gpu)) schedule_nest(s, nest, gpu);
}

}  // namespace tw::gpu
