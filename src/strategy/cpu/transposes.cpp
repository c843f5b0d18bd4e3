#include "strategy/cpu/transposes.h"

#include <algorithm>

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "schedule/state.h"
#include "strategy/accesses.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// The lines that a shorter row reads are still in the first-level cache when the next needs them.
constexpr std::int64_t min_columns = 256;

/// The axis along which a load steps through memory, if it jumps a line or more along the last.
int source_axis(const Expr& load, const Indices& axes) {
  const Expr offset = simplify(element_offset(load->tensor, load->args));
  const auto stride = [&](const Expr& axis) {
    return as_integer(linear_stride(offset, axis).value_or(0)).value_or(0);
  };
  const std::int64_t line = cache_line / size_of(load.dtype());
  if (stride(axes.back()) < line) return none;
  const auto found = std::ranges::find_if(
      axes, [&](const Expr& axis) { return stride(axis) == 1 && typical(axis->extent) >= line; });
  return found == axes.end() ? none : static_cast<int>(found - axes.begin());
}

}  // namespace

bool schedule_transpose(Schedule& s, const Nest& nest, const Target& target) {
  const Tensor& host = nest.host;
  const Definition definition = definition_of(s, host);
  if (!nest.tenants.empty() || definition.body || definition.reduction || host.rank() < 2 ||
      typical(host.shape().back()) < min_columns) {
    return false;
  }
  int axis = none;
  std::int64_t rows = 1;
  visit(definition.value, [&](const Expr& node) {
    if (node->kind != Kind::Load || axis != none) return;
    axis = source_axis(node, definition.axes);
    rows = cache_line / size_of(node.dtype());
  });
  if (axis == none) return false;

  const std::int64_t lanes = vector_lanes(s, host, target);
  std::vector<Loop> outer = own_loops(s, host);
  const auto [row_tile, row] = s.split(outer[axis], rows);
  const auto [vector, lane] = s.split(outer.back(), lanes);
  outer[axis] = row_tile;
  outer.pop_back();
  std::vector<Loop> order = outer;
  order.insert(order.end(), {vector, row, lane});
  s.reorder(order);
  s.vectorize(lane);
  // Each element is gathered, and so costs as much as a vector otherwise does.
  if (!as_integers(host.shape()) || repays_threads(count_points(definition)))
    s.parallel(s.fuse(outer));
  return true;
}

}  // namespace tw::cpu
