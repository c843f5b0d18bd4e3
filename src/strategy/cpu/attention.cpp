// The scores of a few queries at a time live in a thread's scratch memory, so memory grows with the
// length and not with its square. Scaling and masks are the epilogue of the first product.
#include "ir/simplify.h"
#include "ops/softmax.h"
#include "schedule/decisions.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// Each panel of keys and of values is used for this many queries while it is close at hand.
constexpr std::int64_t block_queries = 24;

/// The most scores of a task, about a tenth of a second, since a run is interrupted between tasks.
constexpr std::int64_t longest_task = 1 << 25;

/// A symbolic number of keys is padded to whole panels, so narrow ones spare short sequences.
Tile best_score_tile(const Target& target, const Expr& queries, const Expr& keys) {
  const std::int64_t two_vectors = 2 * target.vector_bytes() / size_of(DType::Float32);
  return best_tile(target, DType::Float32, queries, as_integer(keys) ? keys : Expr(two_vectors));
}

class Attention {
 public:
  explicit Attention(Draft& draft)
      : draft_(draft),
        shape_(draft.graph()[draft.anchor(0).outputs[0]].shape),
        heads_(shape_.begin(), shape_.end() - 2),
        heads(simplify(product(heads_))),
        queries(shape_[shape_.size() - 2]),
        keys(shape_.back()),
        depth(draft.graph()[draft.anchor(0).inputs[0]].shape.back()),
        features(draft.graph()[draft.anchor(2).outputs[0]].shape.back()),
        score_tile(best_score_tile(draft.target(), queries, keys)),
        value_tile(best_tile(draft.target(), DType::Float32, queries, features)) {
    define_scores();
    define_softmax();
    define_output();
  }

 private:
  Draft& draft_;
  Shape shape_, heads_;

 public:
  Expr heads, queries, keys, depth, features;
  Tile score_tile, value_tile;
  Tensor staged_queries, key_panels, score_sums, scores;
  std::vector<Tensor> softmax;  ///< Its stages, all by rows.
  Tensor value_panels, value_sums, output;

 private:
  Indices at(const Expr& head, const Expr& row, const Expr& column) const {
    Indices indices = unflatten_index(head, heads_);
    indices.insert(indices.end(), {row, column});
    return indices;
  }

  Expr read(ValueId value, const Expr& head, const Expr& row, const Expr& column) {
    const Shape& shape = draft_.graph()[value].shape;
    Indices indices = at(head, row, column);
    indices.erase(indices.begin(), indices.end() - std::ssize(shape));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (is_constant(shape[axis], 1)) indices[axis] = 0;
    }
    return draft_.read(value, indices);
  }

  Tensor panels(ValueId value, const Tile& tile, const Expr& rows, const Expr& columns) {
    return make_panels(tile, {heads}, {rows}, columns,
                       [&](const Indices& head, const Indices& k, const Expr& column) {
                         return read(value, head[0], k[0], column);
                       });
  }

  void define_scores() {
    const Node& node = draft_.anchor(0);
    const auto query = [&](const Indices& i) { return read(node.inputs[0], i[0], i[1], i[2]); };
    staged_queries = te::compute({heads, queries, depth}, query, "queries");
    key_panels = panels(node.inputs[1], score_tile, depth, keys);
    const Shape domain{heads, queries, score_tile.padded(keys)};
    score_sums = te::compute(
        domain,
        [&](const Indices& i) {
          const Expr k = te::reduce_axis(depth);
          return te::sum(staged_queries(i[0], i[1], k) * read_panels(key_panels, {i[0]}, {k}, i[2]),
                         {k});
        },
        "score_sums");
    scores = te::compute(
        domain,
        [&](const Indices& i) {
          const Element sum{at(i[0], i[1], i[2]), score_sums(i)};
          const Expr score = draft_.forward(node.outputs[0], sum, draft_.anchor(1).inputs[0]).value;
          return select(i[2] < keys, score, lowest(DType::Float32));
        },
        "scores");
  }

  void define_softmax() {
    // The scores past the last key are minus infinity, and so add nothing.
    const Expr length = score_tile.padded(keys);
    const auto fold = [&](Expr (*reducer)(Expr, Indices, Expr), const Tensor& rows,
                          std::string name) {
      return softmax.emplace_back(te::compute(
          {heads, queries},
          [&](const Indices& i) {
            const Expr k = te::reduce_axis(length);
            return reducer(rows(i[0], i[1], k), {k}, true);
          },
          std::move(name)));
    };
    const Tensor peak = fold(te::reduce_max, scores, "peak");
    weights_ = softmax.emplace_back(te::compute(
        {heads, queries, length},
        [&](const Indices& i) { return formulas_.power(scores(i), peak(i[0], i[1])); }, "powers"));
    total_ = fold(te::sum, weights_, "total");

    // Dividing by the total can wait until the end, unless more is done to the probabilities.
    const ValueId from = draft_.anchor(1).outputs[0];
    const ValueId to = draft_.anchor(2).inputs[0];
    if (from == to) return;
    weights_ = softmax.emplace_back(te::compute(
        {heads, queries, keys},
        [&](const Indices& i) {
          const Shape& shape = draft_.graph()[from].shape;
          Indices place =
              unflatten_index(i[0] * queries + i[1], std::span(shape).first(shape.size() - 1));
          place.push_back(i[2]);
          return draft_
              .forward(from, {place, weights_(i) * formulas_.scale(total_(i[0], i[1]))}, to)
              .value;
        },
        "probabilities"));
    total_ = {};
  }

  void define_output() {
    const Node& node = draft_.anchor(2);
    value_panels = panels(node.inputs[1], value_tile, keys, features);
    const Shape domain{heads, queries, value_tile.padded(features)};
    value_sums = te::compute(
        domain,
        [&](const Indices& i) {
          const Expr k = te::reduce_axis(keys);
          return te::sum(weights_(i[0], i[1], k) * read_panels(value_panels, {i[0]}, {k}, i[2]),
                         {k});
        },
        "value_sums");
    const Indices i = te::axes_of(domain);
    Element element{at(i[0], i[1], i[2]), value_sums(i)};
    if (total_.defined())
      element.value = element.value * select(keys > 0, formulas_.scale(total_(i[0], i[1])), 0);
    const ValueId to = draft_.last().outputs[0];
    output = draft_.output(to, i, draft_.forward(node.outputs[0], element, to), i[2] < features);
  }

  SoftmaxFormulas formulas_{draft_.anchor(1).is("softmax_or_zeros")};
  Tensor weights_, total_;
};

}  // namespace

ScheduledKernel attention(Draft& draft) {
  const Target& target = draft.target();
  const Attention a(draft);
  const Expr flops = 2 * a.heads * a.queries * a.keys * (a.depth + a.features);

  Schedule s = draft.begin({a.output});
  std::vector<Loop> loops = own_loops(s, a.output);
  const std::int64_t size =
      decide("queries in a block", block_queries, {8, 12, 16, 32, 48, 64, 128});
  const auto [block, in_block] = s.split(loops[1], size);
  // A task packs its head's keys and values into the cache that will read them, so tasks are few.
  const Expr blocks = ceil_div(a.queries, size);
  const Expr least = min(max(a.queries * a.keys / longest_task, 1), blocks);
  const auto [part, each_block] =
      split_into(s, block, blocks, count_parts(blocks, a.heads, least, Tasks::Few));
  const Loop task = s.fuse({loops[0], part});
  if (!as_integer(simplify(flops)) ||
      repays_threads(static_cast<double>(typical(flops)) / (2 * a.score_tile.lanes)))
    s.parallel(task);
  schedule_product(s, {a.output, a.value_sums, {}, {in_block}, loops[2]}, {a.value_tile});

  for (auto stage = a.softmax.rbegin(); stage != a.softmax.rend(); ++stage) {
    s.compute_at(*stage, each_block);
    vectorize_stage(s, *stage, target);
  }
  s.compute_at(a.scores, each_block);
  loops = own_loops(s, a.scores);
  schedule_product(s, {a.scores, a.score_sums, {}, {loops[1]}, loops[2]}, {a.score_tile});
  s.compute_at(a.staged_queries, each_block);
  vectorize_stage(s, a.staged_queries, target);

  for (const Tensor& stage : {a.key_panels, a.value_panels}) {
    s.compute_at(stage, task);
    vectorize_stage(s, stage, target);
  }
  return draft.finish(std::move(s), "attention", flops);
}

}  // namespace tw::cpu
