// A block works out the scores of a few queries, their softmax and its product with the values. The
// scores stay in shared memory if there are a fixed number of keys, and no more than about 256.
#include "ir/simplify.h"
#include "ops/family.h"
#include "strategy/accesses.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/tile.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

constexpr std::int64_t block_queries = 16;
constexpr std::int64_t max_shared_keys = 256;

/// Otherwise each block keeps its scores in global memory. So that this is linear in the length,
/// there are only blocks enough to fill any device, and they take turns at the groups of queries.
constexpr std::int64_t max_blocks = 16 * multiprocessors;

/// Gives the loop in which one block has one group of queries.
Loop spread_groups(Schedule& s, Loop groups, const Expr& count, const Expr& keys) {
  if (can_prove(keys <= max_shared_keys) || can_prove(count <= max_blocks)) {
    s.bind(groups, GpuAxis::BlockX);
    return groups;
  }
  const std::vector<Loop> loops = s.split(groups, {max_blocks, std::nullopt});
  s.bind(loops[0], GpuAxis::BlockX);
  return loops[1];
}

/// Has the block's threads fold one row of scores for each query.
void fold_rows(Schedule& s, const Tensor& stage, Loop block, std::int64_t threads) {
  const std::vector<Loop> loops = s.get_loops(stage);
  s.compute_at(stage, block);
  s.bind(loops[1], GpuAxis::ThreadY);
  reduce_over_threads(s, {loops[2]}, threads / block_queries, GpuAxis::ThreadX);
}

}  // namespace

ScheduledKernel attention(Draft& draft) {
  constexpr DType type = DType::Float32;
  const Graph& graph = draft.graph();
  const Node& first = draft.anchor(0);
  const Node& second = draft.anchor(2);
  const Shape& shape = graph[first.outputs[0]].shape;
  const int rank = static_cast<int>(shape.size());
  const Expr heads = simplify(product(part(shape, 0, rank - 2)));
  const Expr& queries = shape[rank - 2];
  const Expr& keys = shape.back();
  const Expr& features = graph[second.outputs[0]].shape.back();

  const auto at = [&](const Expr& head, const Expr& row, const Expr& column) {
    return joined(unflatten_index(head, part(shape, 0, rank - 2)), {row, column});
  };
  const auto operand = [&](ValueId value) {
    return operand_of(draft, value,
                      [&, value](const Expr& head, const Expr& row, const Expr& column) {
                        return broadcast(at(head, row, column), graph[value].shape);
                      });
  };

  const ProductSizes score_sizes{heads, queries, keys, graph[first.inputs[0]].shape.back()};
  const Tile score_tile = best_tile(score_sizes, type, block_queries);
  const TiledProduct products(score_sizes, score_tile, type, operand(first.inputs[0]),
                              operand(first.inputs[1]));
  const Shape& domain = products.sums().shape();
  // The scores past the last key are minus infinity, and so add nothing.
  const auto score = [&](const Indices& i) {
    const Element sum{at(i[0], i[1], i[2]), products.sums()(i)};
    return select((i[1] < queries) & is_below(i[2], keys),
                  draft.forward(first.outputs[0], sum, draft.anchor(1).inputs[0]).value,
                  lowest(type));
  };
  const Tensor scores = te::compute(domain, score, "scores");
  const auto fold = [&](Expr (*reducer)(Expr, Indices, Expr), const auto& element,
                        const char* name) {
    const auto row = [&](const Indices& i) {
      const Expr k = te::reduce_axis(domain[2]);
      return reducer(element(i[0], i[1], k), {k}, true);
    };
    return te::compute({heads, domain[1]}, row, name);
  };
  const Tensor peak = fold(te::reduce_max, scores, "peak");
  const auto power = [&](const Expr& head, const Expr& row, const Expr& key) {
    return exp(scores(head, row, key) - peak(head, row));
  };
  const Tensor total = fold(te::sum, power, "total");

  const ValueId softmax = draft.anchor(1).outputs[0];
  const Operand weights{
      [&](const Expr& head, const Expr& row, const Expr& key) {
        const Shape rows = part(graph[softmax].shape, 0, graph[softmax].rank() - 1);
        const Element weight{joined(unflatten_index(head * queries + row, rows), {key}),
                             power(head, row, key) * (1 / total(head, row))};
        return select(is_below(key, keys), draft.forward(softmax, weight, second.inputs[0]).value,
                      0);
      },
      false, vector_lanes};
  Operand values = operand(second.inputs[1]);
  values.element = [&, read = values.element](const Expr& head, const Expr& key,
                                              const Expr& column) {
    return select(is_below(key, keys), read(head, key, column), 0);
  };
  const ProductSizes value_sizes{heads, queries, features, domain[2]};
  const Tile value_tile = best_tile(value_sizes, type, block_queries);
  const TiledProduct mixed(value_sizes, value_tile, type, weights, values);
  const Indices i = te::axes_of(mixed.sums().shape());
  const ValueId to = draft.last().outputs[0];
  const Tensor output = draft.output(
      to, i, draft.forward(second.outputs[0], {at(i[0], i[1], i[2]), mixed.sums()(i)}, to),
      (i[1] < queries) & is_below(i[2], features));

  Schedule s = draft.begin({output});
  std::vector<Loop> loops = s.get_loops(output);
  const auto [rows, row] = s.split(loops[1], block_queries);
  const auto [panel, column] = s.split(loops[2], value_tile.width());
  s.reorder({panel, row});
  const Loop block =
      spread_groups(s, s.fuse({loops[0], rows}), heads * ceil_div(queries, block_queries), keys);
  mixed.schedule(s, panel, row, column);
  for (const Tensor& stage : {total, peak}) fold_rows(s, stage, block, score_tile.threads());
  loops = s.get_loops(scores);
  s.compute_at(scores, block);
  const auto [key_panel, key] = s.split(loops[2], score_tile.width());
  s.reorder({key_panel, loops[1]});
  products.schedule(s, key_panel, loops[1], key);
  return draft.finish(std::move(s), "attention",
                      2 * heads * queries * keys * (score_sizes.depth + features));
}

}  // namespace tw::gpu
