// Every block runs the whole body, and takes one iteration of each loop that is bound to blocks.
#include <fmt/format.h>

#include <algorithm>

#include "ir/interval.h"
#include "ir/simplify.h"
#include "lower/gpu/launch.h"
#include "tilewright/error.h"

namespace tw::gpu {
namespace {

/// The runtime launches no larger grid, so a block's number fits in 32 bits.
constexpr std::int64_t max_blocks = std::numeric_limits<std::int32_t>::max();

int axis_of(const Stmt& loop) {
  return static_cast<int>(loop->loop) - static_cast<int>(LoopKind::BlockX);
}

bool is_block_loop(const Stmt& stmt) { return stmt->kind == StmtKind::For && is_block(stmt->loop); }

void find_grid(const Stmt& stmt, ExprMap<Interval>& loops, std::array<Expr, 3>& grid) {
  if (stmt->kind == StmtKind::Let) loops[stmt->variable] = {};
  if (stmt->kind == StmtKind::For) {
    const Expr most = bounds_of(stmt->value, loops).max;
    loops[stmt->variable] = {0, most.defined() ? most - 1 : most};
    if (is_block(stmt->loop)) {
      if (!most.defined()) throw Unsupported("the number of blocks depends on data");
      Expr& extent = grid[axis_of(stmt)];
      extent = simplify(extent.defined() ? max(extent, most) : most);
    }
  }
  for (const Stmt& child : stmt->body) find_grid(child, loops, grid);
}

/// `open` counts the axes of the grid that no loop around `stmt` is bound to.
Stmt assign(const Stmt& stmt, const Launch& launch, int open) {
  if (stmt->kind == StmtKind::Store && open > 0 &&
      is_among(stmt->tensor, launch.function.tensors)) {
    throw Unsupported(fmt::format("every block would write all of {:?}; store it within the block",
                                  stmt->tensor.name()));
  }
  if (!is_block_loop(stmt)) {
    return map_children(stmt, {}, [&](const Stmt& child) { return assign(child, launch, open); });
  }
  const int axis = axis_of(stmt);
  const Stmt body =
      substitute(assign(stmt->body[0], launch, open - 1), {{stmt->variable, launch.block[axis]}});
  return same(stmt->value, launch.grid[axis]) ? body
                                              : if_then(launch.block[axis] < stmt->value, body);
}

}  // namespace

Launch assign_blocks(Function function) {
  Launch launch{.function = std::move(function), .thread = size_variable("thread")};
  ExprMap<Interval> loops;
  find_grid(launch.function.body, loops, launch.grid);
  const auto axes = static_cast<int>(std::ranges::count_if(launch.grid, &Expr::defined));
  for (int axis = 0; axis < 3; ++axis) {
    launch.block[axis] = axis_variable(std::string("block_") + "xyz"[axis], max_blocks);
    if (!launch.grid[axis].defined()) launch.grid[axis] = integer(DType::Int64, 1);
  }
  launch.function.body = assign(launch.function.body, launch, axes);
  return launch;
}

}  // namespace tw::gpu
