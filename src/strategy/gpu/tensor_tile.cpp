#include "strategy/gpu/tensor_tile.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "runtime/abi.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

/// So many bytes of a row lie in different banks of shared memory, and are one line of the cache.
constexpr std::int64_t line_bytes = 128;

/// Whether each aligned run of `lanes` along `axis` takes its elements from aligned vectors.
bool moves_by(const Expr& element, const Expr& axis, std::int64_t lanes) {
  const Expr lane = axis_variable("lane", lanes);
  const Expr vector = axis_variable("vector", simplify(axis->extent / lanes));
  bool fits = can_prove(axis->extent % lanes == 0);
  bool runs = false;
  visit(simplify(substitute(element, {{axis, vector * lanes + lane}})), [&](const Expr& node) {
    if (node->kind == Kind::Select) fits = fits && !uses(node->args[0], lane);
    if (node->kind != Kind::Load || !uses(node, lane)) return;
    const Expr start = simplify(element_offset(node->tensor, node->args) - lane);
    runs = runs || (!uses(start, lane) && can_prove(start % lanes == 0));
  });
  return fits && runs;
}

}  // namespace

const Multiplier* tensor_multiplier(const Draft& draft) {
  const Node& node = draft.anchor();
  if (node.attrs.contains(rounds_to))
    return warp_multiplier(draft.target(), node.attrs.dtype(rounds_to));
  if (!node.op->name.starts_with("quantized_")) return nullptr;
  const Multiplier* found = warp_multiplier(draft.target(), draft.graph()[node.inputs[0]].dtype);
  return found != nullptr && found->weights == draft.graph()[node.inputs[1]].dtype ? found
                                                                                   : nullptr;
}

std::string named_for(const std::string& implementation, const Multiplier& multiplier) {
  return fmt::format(
      "{}, {}", implementation,
      multiplier.precision == Precision::Tf32 ? "tf32" : dtype_name(multiplier.weights));
}

Expr as_operand(DType type, const Expr& value) {
  if (value.dtype() == type) return value;
  if (value->kind == Kind::Cast && value->args[0].dtype() == type) return value->args[0];
  if (value->kind != Kind::Select) return cast(type, value);
  return select(value->args[0], as_operand(type, value->args[1]), as_operand(type, value->args[2]));
}

Factor::Factor(Element given, Expr batches, const Expr& size, const Expr& depth, bool runs_deep,
               bool is_padded)
    : element(std::move(given)), batches(std::move(batches)), runs_deep(runs_deep) {
  const Indices i = te::axes_of({this->batches, size, depth});
  Expr sample = element(i[0], i[1], i[2]);
  const std::int64_t widest = abi::device_alignment / size_of(sample.dtype());
  for (lanes = widest; lanes > 1 && !moves_by(sample, i[runs_deep ? 2 : 1], lanes);) lanes /= 2;
  // Bytes that are copied one by one may as well be turned, so that warps read them together.
  if (lanes == 1 && size_of(sample.dtype()) == 1) this->runs_deep = true;
  while (sample->kind == Kind::Select) sample = Expr(sample->args[1]);
  is_copied = lanes == widest && sample->kind == Kind::Load;
  if (is_padded) return;
  element = [inside = element, size, depth, runs_deep, count = lanes](
                const Expr& batch, const Expr& line, const Expr& k) {
    return select(
        is_below(line, size, runs_deep ? 1 : count) & is_below(k, depth, runs_deep ? count : 1),
        inside(batch, line, k), 0);
  };
}

TensorSlab::TensorSlab(const Factor& factor, const Expr& size, const Expr& depth, std::string name)
    : runs_deep_(factor.runs_deep), lanes_(factor.lanes) {
  const auto element = [&](const Indices& i) {
    return factor.element(i[0], i[runs_deep_ ? 1 : 2], i[runs_deep_ ? 2 : 1]);
  };
  stage_ = te::compute({factor.batches, runs_deep_ ? size : depth, runs_deep_ ? depth : size},
                       element, std::move(name));
}

Expr TensorSlab::operator()(const Expr& batch, const Expr& line, const Expr& k, DType type) const {
  return cast(type, runs_deep_ ? stage_(batch, line, k) : stage_(batch, k, line));
}

void TensorSlab::schedule(Schedule& s, Loop at, std::int64_t threads, std::int64_t lines,
                          std::int64_t depth) const {
  const auto vectors = static_cast<std::uint64_t>(ceil_div(runs_deep_ ? depth : lines, lanes_));
  const std::int64_t across = std::min<std::int64_t>(
      std::bit_ceil(vectors),
      line_bytes / std::max<std::int64_t>(lanes_ * size_of(stage_.dtype()), 4));
  const std::vector<Loop> loops = s.get_loops(stage_);
  s.compute_at(stage_, at);
  const auto [down, row] = s.split(loops[1], threads / across);
  const auto [vector, lane] = s.split(loops[2], lanes_);
  const auto [along, column] = s.split(vector, across);
  s.reorder({row, column, down, along, lane});
  s.bind(row, GpuAxis::ThreadY);
  s.bind(column, GpuAxis::ThreadX);
  s.unroll(down);
  s.unroll(along);
  s.vectorize(lane);
}

void give_to_warps(Schedule& s, Loop row, Loop column, std::int64_t rows, std::int64_t columns,
                   const Multiplier& multiplier) {
  const auto [down, across, own_row, own_column] = s.tile(row, column, rows, columns);
  s.bind(down, GpuAxis::ThreadZ);
  s.bind(across, GpuAxis::ThreadY);
  s.tensorize(own_row, multiplier.name);
}

Expr is_below(const Expr& index, const Expr& extent, std::int64_t lanes) {
  if (!can_prove(extent % lanes == 0)) return index < extent;
  return index / lanes < simplify(extent / lanes);
}

}  // namespace tw::gpu
