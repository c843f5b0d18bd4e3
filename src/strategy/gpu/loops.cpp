#include "strategy/gpu/loops.h"

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "schedule/decisions.h"

namespace tw::gpu {

std::int64_t lanes_in(const Expr& extent) {
  return can_prove(extent % vector_lanes == 0) ? vector_lanes : 1;
}

Expr is_below(const Expr& index, const Expr& extent) {
  const std::int64_t lanes = lanes_in(extent);
  return index / lanes < simplify(extent / lanes);
}

Expr rounded_up(const Expr& size, std::int64_t step) {
  return simplify(ceil_div(size, step) * step);
}

bool runs_along(const Expr& element, const Expr& axis) {
  bool found = false;
  visit(element, [&](const Expr& node) {
    if (node->kind != Kind::Load) return;
    const auto stride = linear_stride(simplify(element_offset(node->tensor, node->args)), axis);
    found = found || (stride && is_constant(*stride, 1));
  });
  return found;
}

Loop spread_over_grid(Schedule& s, const std::vector<Loop>& loops, std::int64_t threads) {
  const auto [block, thread] =
      s.split(s.fuse(loops), decide("threads", threads, {32, 64, 128, block_threads}));
  s.bind(block, GpuAxis::BlockX);
  s.bind(thread, GpuAxis::ThreadX);
  return thread;
}

Loop spread_over_threads(Schedule& s, const std::vector<Loop>& loops, std::int64_t threads,
                         GpuAxis axis, std::int64_t lanes) {
  Loop all = s.fuse(loops);
  if (lanes > 1) {
    const auto [vector, lane] = s.split(all, lanes);
    s.vectorize(lane);
    all = vector;
  }
  const auto [turn, thread] = s.split(all, threads);
  s.reorder({thread, turn});
  s.bind(thread, axis);
  return turn;
}

void reduce_over_threads(Schedule& s, const std::vector<Loop>& loops, std::int64_t threads,
                         GpuAxis axis) {
  s.bind(s.split(s.fuse(loops), threads).second, axis);
}

}  // namespace tw::gpu
