// Nests that are told by their accesses to gain from a tile in shared memory.
#include <numeric>

#include "ir/simplify.h"
#include "strategy/accesses.h"
#include "strategy/estimate.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/nests.h"
#include "strategy/gpu/tile.h"

namespace tw::gpu {
namespace {

std::vector<Expr> loads_in(const Expr& value) {
  std::vector<Expr> loads;
  visit(simplify(value), [&](const Expr& node) {
    if (node->kind == Kind::Load) loads.push_back(node);
  });
  return loads;
}

bool is_axis_or_constant(const Expr& index) {
  return index->kind == Kind::Const || index->extent.defined();
}

/// Whether a load, the only one of its tensor, reads a box that just holds what it needs.
bool is_plain(const Expr& load, const std::vector<Expr>& loads) {
  const auto is_rival = [&](const Expr& other) { return same(other->tensor, load->tensor); };
  const auto is_repeated = [&](const Expr& index) {
    return index->kind != Kind::Const && std::ranges::count_if(load->args, [&](const Expr& other) {
                                           return same(other, index);
                                         }) > 1;
  };
  const Definition* source = load->tensor->definition.get();
  return load->tensor.rank() >= 2 && (source == nullptr || !source->body) &&
         std::ranges::count_if(loads, is_rival) == 1 &&
         std::ranges::all_of(load->args, is_axis_or_constant) &&
         std::ranges::none_of(load->args, is_repeated);
}

/// The order that puts the axes at which `load` has `row` and `column` last, if it has both.
std::optional<std::vector<int>> matrix_order(const Expr& load, const Expr& row,
                                             const Expr& column) {
  std::vector<int> order(load->args.size());
  std::iota(order.begin(), order.end(), 0);
  for (const Expr& index : {row, column}) {
    const auto found =
        std::ranges::find_if(order, [&](int axis) { return same(load->args[axis], index); });
    if (found == order.end()) return {};
    std::rotate(found, found + 1, order.end());
  }
  return order;
}

}  // namespace

/// A reduction over two operands, of which one has its rows and the other its columns.
bool schedule_product(Schedule& s, const Nest& nest, const Gpu& gpu) {
  if (nest.members.size() != 2 || nest.host().rank() < 2) return false;
  const Tensor& sums = nest.members[1].tensor;
  const Definition definition = definition_of(s, sums);
  if (!definition.reduction || definition.reduction->axes.size() != 1 ||
      !is_constant(definition.reduction->where, 1) || sums.rank() != nest.host().rank() ||
      std::ssize(nest.row_axes) != sums.rank()) {
    return false;
  }
  const int rank = sums.rank();
  const Expr& row = definition.axes[rank - 2];
  const Expr& column = definition.axes[rank - 1];
  const Expr& k = definition.reduction->axes[0];
  const Product sizes{
      product(std::span(sums.shape()).first(rank - 2)), row->extent, column->extent, {k->extent}};
  std::vector<Expr> loads = loads_in(definition.value);
  const std::vector<int>& axes = nest.members[1].host_axes;
  if (loads.size() != 2 || axes[rank - 2] != rank - 2 || axes[rank - 1] != rank - 1 ||
      !as_integers(Shape{sizes.rows, sizes.columns, sizes.steps()}) || !fills_tiles(sizes)) {
    return false;
  }
  if (uses(loads[0], column)) std::swap(loads[0], loads[1]);
  const std::array orders{matrix_order(loads[0], row, k), matrix_order(loads[1], k, column)};
  if (!orders[0] || !orders[1] || uses(loads[0], column) || uses(loads[1], row) ||
      !is_plain(loads[0], loads) || !is_plain(loads[1], loads)) {
    return false;
  }

  std::array<Slab, 2> slabs;
  DType widest = sums.dtype();
  for (int side = 0; side < 2; ++side) {
    const Tensor& operand = loads[side]->tensor;
    slabs[side] = {s.cache_read(operand, {sums}, *orders[side]),
                   orders[side]->back() != operand.rank() - 1, lanes_in(operand.shape().back())};
    if (size_of(operand.dtype()) > size_of(widest)) widest = operand.dtype();
  }
  const Tile tile = best_tile(gpu, sizes, widest);
  const auto [block, in_rows, in_columns] =
      spread_tiles(s, nest.host(), tile.height(), tile.width());
  schedule_tile(s, tile, sums, slabs, block, in_rows, in_columns);
  return true;
}

/// Elementwise work that reads an operand along one axis, and writes along another.
bool schedule_transpose(Schedule& s, const Nest& nest, const Gpu& gpu) {
  const std::int64_t min_side = gpu.warp / 2;
  if (nest.members.size() != 1) return false;
  const Definition definition = definition_of(s, nest.host());
  const Expr& written = definition.axes.back();
  const std::vector<Expr> loads = loads_in(definition.value);
  const auto load = std::ranges::find_if(loads, [&](const Expr& candidate) {
    return is_plain(candidate, loads) && uses(candidate, written) &&
           !same(candidate->args.back(), written) && candidate->args.back()->kind == Kind::Var &&
           std::min(typical(candidate->args.back()->extent), typical(written->extent)) >= min_side;
  });
  if (load == loads.end()) return false;
  const Expr& read = (*load)->args.back();
  const Tensor tile =
      s.cache_read((*load)->tensor, {nest.host()}, *matrix_order(*load, written, read));

  std::vector<Loop> loops = s.get_loops(nest.host());
  const auto place =
      std::ranges::find_if(definition.axes, [&](const Expr& axis) { return same(axis, read); });
  const auto across = loops.begin() + (place - definition.axes.begin());
  std::rotate(across, across + 1, loops.end() - 1);
  s.reorder(loops);
  const auto [block, row, column] = spread_tiles(s, nest.host(), gpu.warp, gpu.warp);
  loops = s.get_loops(tile);
  s.compute_at(tile, block);
  for (const auto& [outer, inner] : {std::pair{row, column}, {loops.end()[-2], loops.back()}}) {
    const auto [turn, thread] = s.split(outer, block_threads / gpu.warp);
    s.reorder({thread, inner, turn});
    s.bind(thread, GpuAxis::ThreadY);
    s.bind(inner, GpuAxis::ThreadX);
  }
  return true;
}

}  // namespace tw::gpu
