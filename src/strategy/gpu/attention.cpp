// A block works out the scores of a few queries, their softmax and its product with the values. The
// scores stay in shared memory if there are a fixed number of keys, and no more than about 256.
#include "ir/simplify.h"
#include "ops/family.h"
#include "ops/softmax.h"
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
constexpr std::int64_t max_blocks = 1024;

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

/// The softmax of scores [heads, queries, keys], in the stages that are kept for a block.
struct Softmax {
  Tensor scores, peak, total;
  SoftmaxFormulas formulas;

  Softmax(Tensor all, const Node& node)
      : scores(std::move(all)), formulas{node.is("softmax_or_zeros")} {
    const Shape& domain = scores.shape();
    const auto fold = [&](Expr (*reducer)(Expr, Indices, Expr), const auto& element,
                          const char* name) {
      const auto row = [&](const Indices& i) {
        const Expr k = te::reduce_axis(domain[2]);
        return reducer(element(Indices{i[0], i[1], k}), {k}, true);
      };
      return te::compute({domain[0], domain[1]}, row, name);
    };
    peak = fold(te::reduce_max, scores, "peak");
    total = fold(te::sum, [&](const Indices& i) { return power(i); }, "total");
  }

  Expr power(const Indices& i) const { return formulas.power(scores(i), peak(i[0], i[1])); }
  Expr weight(const Indices& i) const { return power(i) * formulas.scale(total(i[0], i[1])); }
};

/// The group's tensors as one matrix for each head, with the epilogues between its three anchors.
class Attention {
 public:
  explicit Attention(Draft& draft)
      : first(draft.anchor(0)), second(draft.anchor(2)), draft_(draft) {
    const Shape& shape = shape_of(first.outputs[0]);
    head_axes_ = part(shape, 0, std::ssize(shape) - 2);
    heads = simplify(product(head_axes_));
    queries = shape.end()[-2];
    keys = shape.back();
    depth = shape_of(first.inputs[0]).back();
    features = shape_of(second.outputs[0]).back();
  }

  const Node& first;
  const Node& second;
  Expr heads, queries, keys, depth, features;

  Operand operand(ValueId value) const {
    return operand_of(draft_, value,
                      [this, value](const Expr& head, const Expr& row, const Expr& column) {
                        return broadcast(at(head, row, column), shape_of(value));
                      });
  }

  /// Those past the last key are minus infinity, and so add nothing.
  Tensor scores(const Tensor& sums) const {
    const auto score = [&](const Indices& i) {
      const Element sum{at(i[0], i[1], i[2]), sums(i)};
      return select((i[1] < queries) & is_below(i[2], keys),
                    draft_.forward(first.outputs[0], sum, draft_.anchor(1).inputs[0]).value,
                    lowest(sums.dtype()));
    };
    return te::compute(sums.shape(), score, "scores");
  }

  Operand weights(const Softmax& softmax) const {
    const auto element = [this, softmax](const Expr& head, const Expr& row, const Expr& key) {
      const ValueId from = draft_.anchor(1).outputs[0];
      const Shape rows = part(shape_of(from), 0, std::ssize(shape_of(from)) - 1);
      const Element weight{joined(unflatten_index(head * queries + row, rows), {key}),
                           softmax.weight({head, row, key})};
      return select(is_below(key, keys), draft_.forward(from, weight, second.inputs[0]).value, 0);
    };
    return {element, false, vector_lanes};
  }

  Operand values() const {
    Operand result = operand(second.inputs[1]);
    result.element = [this, read = result.element](const Expr& head, const Expr& key,
                                                   const Expr& column) {
      return select(is_below(key, keys), read(head, key, column), 0);
    };
    return result;
  }

  Tensor output(const Tensor& sums) const {
    const Indices i = te::axes_of(sums.shape());
    const ValueId to = draft_.last().outputs[0];
    return draft_.output(to, i,
                         draft_.forward(second.outputs[0], {at(i[0], i[1], i[2]), sums(i)}, to),
                         (i[1] < queries) & is_below(i[2], features));
  }

 private:
  const Shape& shape_of(ValueId value) const { return draft_.graph()[value].shape; }

  Indices at(const Expr& head, const Expr& row, const Expr& column) const {
    return joined(unflatten_index(head, head_axes_), {row, column});
  }

  Draft& draft_;
  Shape head_axes_;
};

}  // namespace

ScheduledKernel attention(Draft& draft) {
  constexpr DType type = DType::Float32;
  const Attention a(draft);
  const Product score_sizes{a.heads, a.queries, a.keys, {a.depth}};
  const Tile score_tile = best_tile(draft.target().gpu, score_sizes, type, block_queries);
  const TiledProduct products(score_sizes, score_tile, type, a.operand(a.first.inputs[0]),
                              a.operand(a.first.inputs[1]));
  const Softmax softmax(a.scores(products.sums()), draft.anchor(1));

  const Operand values = a.values();
  const Product value_sizes{a.heads, a.queries, a.features, {products.sums().shape()[2]}};
  const Tile value_tile = best_tile(draft.target().gpu, value_sizes, type, block_queries);
  const TiledProduct mixed(value_sizes, value_tile, type, a.weights(softmax), values);
  const Tensor output = a.output(mixed.sums());

  Schedule s = draft.begin({output});
  std::vector<Loop> loops = s.get_loops(output);
  const auto [rows, row] = s.split(loops[1], block_queries);
  const auto [panel, column] = s.split(loops[2], value_tile.width());
  s.reorder({panel, row});
  const Loop block = spread_groups(s, s.fuse({loops[0], rows}),
                                   a.heads * ceil_div(a.queries, block_queries), a.keys);
  mixed.schedule(s, panel, row, column);
  for (const Tensor& stage : {softmax.total, softmax.peak})
    fold_rows(s, stage, block, score_tile.threads());
  loops = s.get_loops(softmax.scores);
  s.compute_at(softmax.scores, block);
  const auto [key_panel, key] = s.split(loops[2], score_tile.width());
  s.reorder({key_panel, loops[1]});
  products.schedule(s, key_panel, loops[1], key);
  return draft.finish(std::move(s), "attention",
                      2 * a.heads * a.queries * a.keys * (a.depth + a.features));
}

}  // namespace tw::gpu
