// A block works out the scores of a few queries, their softmax and its product with the values. The
// scores stay in shared memory if there are a fixed number of keys, and no more than about 256.
#include "ops/attention.h"
#include "ir/simplify.h"
#include "ops/lists.h"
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

/// The operands as one matrix for each head, and the stages that are kept for a block.
class Attention : public AttentionFormulas {
 public:
  explicit Attention(Draft& draft)
      : AttentionFormulas(draft.anchor().attrs, draft.operands()),
        all_heads(simplify(product(items) * heads)),
        draft_(draft) {}

  Expr all_heads;
  Tensor scores, peaks, totals;

  Operand scaled_queries() const {
    return matrices(queries, depth, [this](const Expr& head, const Expr& row, const Expr& k) {
      return query(row_of(head, row), k);
    });
  }

  Operand transposed_keys() const {
    return matrices(depth, keys, [this](const Expr& head, const Expr& k, const Expr& position) {
      const Row row = row_of(head, 0);
      return key(row.item, row.head / group, position, k);
    });
  }

  Operand values() const {
    return matrices(keys, features, [this](const Expr& head, const Expr& position, const Expr& k) {
      const Row row = row_of(head, 0);
      const Expr is_valid = is_below(position, end(row.item, queries - 1));
      return select(is_valid, value(row.item, row.head / group, position, k), 0);
    });
  }

  /// Gives the weights. Scores past the last key are minus infinity, and so add nothing.
  Operand define_softmax(const Tensor& sums) {
    const auto element = [&](const Indices& i) {
      return select((i[1] < queries) & is_below(i[2], keys),
                    score(row_of(i[0], i[1]), i[2], sums(i)), lowest(type));
    };
    scores = te::compute(sums.shape(), element, "scores");
    const Shape rows = part(sums.shape(), 0, 2);
    const Expr k = te::reduce_axis(sums.shape()[2]);
    peaks = te::compute(
        rows, [&](const Indices& i) { return peak(scores(i[0], i[1], k), {k}); }, "peak");
    const auto power = [this](const Expr& head, const Expr& row, const Expr& position) {
      return exp(scores(head, row, position) - peaks(head, row));
    };
    totals = te::compute(
        rows, [&](const Indices& i) { return te::sum(power(i[0], i[1], k), {k}); }, "total");
    const auto weight = [this, power](const Expr& head, const Expr& row, const Expr& position) {
      const Expr plain = result(power(head, row, position), totals(head, row));
      return has_factor() ? plain * factor(row_of(head, row), position) : plain;
    };
    return {weight, false, vector_lanes};
  }

  Tensor output(const Tensor& sums) const {
    const Indices i = te::axes_of(sums.shape());
    const Row row = row_of(i[0], i[1]);
    const Element element{joined(row.item, {row.head, row.query, i[2]}), sums(i)};
    const ValueId to = draft_.last().outputs[0];
    return draft_.output(to, i, draft_.forward(draft_.anchor().outputs[0], element, to),
                         (i[1] < queries) & is_below(i[2], features));
  }

 private:
  Row row_of(const Expr& head, const Expr& query) const {
    return {unflatten_index(head / heads, items), head % heads, query};
  }

  Operand matrices(const Expr& rows, const Expr& columns,
                   decltype(Operand::element) element) const {
    const Indices i = te::axes_of({all_heads, rows, columns});
    const Expr sample = element(i[0], i[1], i[2]);
    const bool by_columns = !runs_along(sample, i[2]) && runs_along(sample, i[1]);
    return {std::move(element), by_columns, lanes_in(by_columns ? rows : columns)};
  }

  Draft& draft_;
};

}  // namespace

ScheduledKernel attention(Draft& draft) {
  constexpr DType type = DType::Float32;
  Attention a(draft);
  const Product score_sizes{a.all_heads, a.queries, a.keys, {a.depth}};
  const Tile score_tile = best_tile(draft.target().gpu, score_sizes, type, block_queries);
  const TiledProduct products(score_sizes, score_tile, type, a.scaled_queries(),
                              a.transposed_keys());
  const Operand weights = a.define_softmax(products.sums());

  const Product value_sizes{a.all_heads, a.queries, a.features, {products.sums().shape()[2]}};
  const Tile value_tile = best_tile(draft.target().gpu, value_sizes, type, block_queries);
  const TiledProduct mixed(value_sizes, value_tile, type, weights, a.values());
  const Tensor output = a.output(mixed.sums());

  Schedule s = draft.begin({output});
  std::vector<Loop> loops = s.get_loops(output);
  const auto [rows, row] = s.split(loops[1], block_queries);
  const auto [panel, column] = s.split(loops[2], value_tile.width());
  s.reorder({panel, row});
  const Loop block = spread_groups(s, s.fuse({loops[0], rows}),
                                   a.all_heads * ceil_div(a.queries, block_queries), a.keys);
  mixed.schedule(s, panel, row, column);
  for (const Tensor& stage : {a.totals, a.peaks}) fold_rows(s, stage, block, score_tile.threads());
  loops = s.get_loops(a.scores);
  s.compute_at(a.scores, block);
  const auto [key_panel, key] = s.split(loops[2], score_tile.width());
  s.reorder({key_panel, loops[1]});
  products.schedule(s, key_panel, loops[1], key);
  return draft.finish(std::move(s), "attention", a.flops());
}

}  // namespace tw::gpu
