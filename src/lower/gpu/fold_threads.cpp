// The threads of a warp exchange their partial results in registers, with no barrier.
#include <algorithm>

#include "lower/gpu/instructions.h"

namespace tw::gpu {
namespace {

using Combine = Instructions::Combine;

/// Gives `use` the result of a whole team, which each of its threads then has.
Stmt shuffled(const Expr& value, std::int64_t distance, std::int64_t team, const Combine& combine,
              const std::function<Stmt(const Expr&)>& use) {
  const Expr own = variable("own", value.dtype());
  if (distance == 0) return let(own, value, use(own));
  const Expr other = variable("other", value.dtype());
  return let(own, value,
             let(other, call(own.dtype(), "shuffle_xor", {own, distance, team}),
                 shuffled(combine(own, other), distance / 2, team, combine, use)));
}

}  // namespace

Stmt DeviceInstructions::fold_threads(const Tensor& lanes, const Expr& total,
                                      const Combine& combine) const {
  const std::int64_t width = *as_integer(lanes.shape()[0]);
  if (target_.device != DeviceKind::Cuda || size_of(lanes.dtype()) < 4 || width == 1)
    return nullptr;
  const std::int64_t team = std::min(width, warp_lanes);
  const Expr lane = size_variable("lane");
  const auto by_teams = [&](const std::function<Stmt(const Expr&)>& keep) {
    const auto use = [&](const Expr& result) { return if_then(lane % team == 0, keep(result)); };
    return for_loop(lane, width, shuffled(lanes(lane), team / 2, team, combine, use),
                    LoopKind::ThreadX);
  };
  const auto add = [&](const Expr& part) {
    return store(total->tensor, total->args, combine(total, part));
  };
  if (width == team) return by_teams(add);
  const Tensor warps = make_tensor(lanes.name() + "_of_warps", lanes.dtype(), {width / team});
  const Expr warp = size_variable("warp");
  return allocate(
      warps, block({by_teams([&](const Expr& part) { return store(warps, {lane / team}, part); }),
                    for_loop(warp, width / team, add(warps(warp)), LoopKind::Unrolled)}));
}

std::int64_t team_size(const Stmt& stmt) {
  if (!stmt->value.defined() || stmt->value->kind != Kind::Call) return 1;
  if (stmt->value->name == "shuffle_xor") return *as_integer(stmt->value->args[2]);
  return stmt->value->name.starts_with("mma") ? warp_lanes : 1;
}

}  // namespace tw::gpu
