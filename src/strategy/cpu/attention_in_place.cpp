// A task takes one piece of the positions, and gives a softmax of its own over them. The pieces
// have a fixed size, so results do not depend on the threads. Heads that share a key head share
// each load, and the next piece is fetched meanwhile.
#include <bit>

#include "ir/polynomial.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "ops/lists.h"
#include "schedule/decisions.h"
#include "strategy/cpu/attention.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// The keys and values of a piece, and those of the next, stay in the private cache.
constexpr std::int64_t pieces_in_cache = 8;

/// With fewer positions, a piece's results would be a good part of what it reads.
constexpr std::int64_t min_piece = 64;
constexpr std::int64_t max_piece = 512;

/// The multiply-adds that repay a hand-off to another thread.
constexpr std::int64_t task_work = 1 << 15;

/// The indices of every stage of a piece. The last is a position in it, or a feature.
enum Axis : std::uint8_t { Piece, KeyHead, Query, Member, Column };

/// How the keys or the values lie in memory, as far as that can be told.
struct Placement {
  Tensor input;                ///< If each element is one load.
  bool is_transposed = false;  ///< Whether neighbouring positions are neighbours.
  bool mixes_heads = false;    ///< Whether the heads of one position lie together.

  Placement(const Attention& a, const Expr& width,
            Expr (AttentionFormulas::*read)(const Indices&, const Expr&, const Expr&, const Expr&)
                const) {
    const Indices i = te::axes_of({a.key_heads, a.keys, width});
    Exprs loads;
    visit(simplify((a.*read)(te::axes_of(a.items), i[0], i[1], i[2])), [&](const Expr& node) {
      if (node->kind == Kind::Load && uses(node, i[1])) loads.push_back(node);
    });
    if (loads.empty()) return;
    const Expr offset = simplify(element_offset(loads[0]->tensor, loads[0]->args));
    const auto stride = [&](const Expr& axis) { return linear_stride(offset, axis).value_or(0); };
    is_transposed = is_constant(stride(i[1]), 1) && !is_constant(width, 1);
    mixes_heads = can_prove(stride(i[0]) < stride(i[1]));
    if (loads.size() == 1) input = loads[0]->tensor;
  }
};

/// The stages of one of a piece's two products. The lanes of a vector run along the columns or
/// along the depth, whichever is contiguous.
class ThinProduct {
 public:
  using Factor = std::function<Expr(const Indices& at, const Expr& k)>;

  /// `counts` says whether the `count` steps from `k` on add anything.
  struct Terms {
    Factor left, right;
    Formula is_needed;
    std::function<Expr(const Indices& at, const Expr& k, std::int64_t count)> counts;
  };

  ThinProduct() = default;

  ThinProduct(const Attention& a, Shape shape, const Expr& depth, bool along_depth,
              const Terms& terms, const std::string& name) {
    const std::int64_t lanes = a.target.vector_bytes() / size_of(a.type);
    const Expr columns = shape.back();
    const std::int64_t most =
        along_depth ? lanes : std::min(ceil_div(typical(columns), lanes), min_piece / lanes);
    tile_ = thin_tile(a.target, a.group, most, lanes, along_depth);
    shape.back() = tile_.padded(columns);
    const auto term = [&](const Indices& i, const Expr& k) {
      const Expr is_inside = simplify((k < depth) & (i[Column] < columns));
      return select(simplify(k < depth), terms.left(i, k), 0) *
             select(is_inside, terms.right(i, k), 0);
    };
    const std::int64_t step = along_depth ? lanes : 1;
    const auto sum = [&](const Indices& i) {
      const Expr k = te::reduce_axis(ceil_div(depth, step));
      return te::sum(term(part(i, 0, Column + 1), along_depth ? k * step + i.back() : k), {k},
                     terms.counts(i, k * step, step));
    };
    registers_ = te::compute(along_depth ? joined(shape, {lanes}) : shape, sum, name + "_tile");
    const auto fold = [&](const Indices& i) {
      if (!along_depth) return registers_(i);
      const Expr lane = te::reduce_axis(lanes);
      // Adding to minus zero takes no instruction.
      return te::reduce(registers_(joined(i, {lane})), {lane}, std::plus<Expr>(), -0.0);
    };
    sums = compute_where(shape, terms.is_needed, fold, name);
  }

  Tensor sums;

  /// Gives the innermost loop that is not unrolled.
  Loop schedule(Schedule& s, Loop at) const {
    s.compute_at(sums, at);
    const std::vector<Loop> own = own_loops(s, sums);
    // Positions go outermost where they can, which follows memory if heads lie together.
    ProductNest nest{sums, registers_, {}, {}, own[Column]};
    (tile_.along_depth ? nest.rows : nest.batches).push_back(own[KeyHead]);
    nest.rows.push_back(own[Member]);
    return schedule_product(s, nest, {tile_}).steps;
  }

 private:
  Tile tile_{};
  Tensor registers_;
};

class Pieces {
 public:
  explicit Pieces(const Attention& a)
      : a_(a),
        keys_(a, a.depth, &AttentionFormulas::key),
        values_(a, a.features, &AttentionFormulas::value),
        together_(keys_.mixes_heads ? smallest(a.key_heads) : 1),
        lanes_(a.target.vector_bytes() / size_of(a.type)),
        size_(piece_size()),
        outer_{simplify(ceil_div(a.keys, size_)), a.all_key_heads, a.queries, a.group},
        softmax_(
            a, define_scores(), run(), [&](const Indices& i) { return is_run_seen(i); },
            [&](const Indices& i) { return a.factor(row_of(i), position(i, i[Column])); }) {
    define_parts();
    define_totals();
  }

  Expr element(const Indices& i) const { return a_.result(sums_(i), total_(i[0], i[1])); }

  void schedule(Schedule& s, const Tensor& output) const {
    const Expr work = a_.rows * together_ * min(a_.keys, size_) * (a_.depth + a_.features);
    std::vector<Loop> loops = own_loops(s, parts_);
    const auto [heads, head] = s.split(loops[KeyHead], together_);
    s.reorder({heads, loops[Piece], loops[Query], head});
    in_tasks(s, s.fuse({heads, loops[Piece]}), work);
    const Loop piece = loops[Query];
    s.vectorize(s.split(loops[Column], lanes_).second);

    const auto stream = [&](const ThinProduct& product, const Placement& from) {
      const Loop steps = product.schedule(s, piece);
      if (from.input.defined() && !from.is_transposed) s.prefetch(from.input, piece, steps);
    };
    stream(mixed_, values_);
    softmax_.schedule(s, piece);
    s.compute_at(scores_, piece);
    s.vectorize(s.split(own_loops(s, scores_).back(), run()).second);
    stream(products_, keys_);
    s.compute_at(queries_, piece);
    vectorize_stage(s, queries_, a_.target);

    loops = own_loops(s, output);
    in_tasks(s, loops[0], a_.rows * outer_[Piece] * a_.features);
    s.vectorize(s.split(loops[2], lanes_).second);
    for (const Tensor& stage : {sums_, total_, shares_, peak_}) s.compute_at(stage, loops[1]);
    vectorize_stage(s, sums_, a_.target);
  }

 private:
  /// Makes a loop parallel whose iterations each take so many multiply-adds.
  static void in_tasks(Schedule& s, Loop loop, const Expr& work) {
    s.parallel(s.split(loop, ceil_div(task_work, max(work, 1))).first);
  }

  /// Positions are left out in runs of this many.
  std::int64_t run() const { return 2 * lanes_; }

  std::int64_t piece_size() const {
    const int element = size_of(keys_.input.defined() ? keys_.input.dtype() : a_.type);
    const std::int64_t bytes = together_ * typical(a_.depth) * element;
    const std::int64_t fit = a_.target.private_cache() / pieces_in_cache / bytes;
    const auto size = static_cast<std::int64_t>(
        std::bit_floor<std::uint64_t>(std::clamp(fit, min_piece, max_piece)));
    const std::int64_t chosen = decide("keys in a piece", size, {64, 128, 256, 512, 1024});
    const std::int64_t all = std::max<std::int64_t>(as_integer(a_.keys).value_or(chosen), 1);
    return std::min(chosen, ceil_div(all, run()) * run());
  }

  Expr position(const Indices& i, const Expr& in_piece) const {
    return i[Piece] * size_ + in_piece;
  }

  Attention::Row row_of(const Indices& i) const {
    const Attention::Row first = a_.row_of(i[KeyHead], 0);
    return {first.item, first.head + i[Member], i[Query]};
  }

  Expr is_seen(const Indices& i, const Expr& in_piece, std::int64_t count) const {
    return a_.sees(i[KeyHead], i[Query], i[Query], position(i, in_piece), count);
  }

  Expr is_run_seen(const Indices& i) const { return is_seen(i, i[Column] / run() * run(), run()); }

  Expr is_piece_seen(const Expr& piece, const Expr& key_head) const {
    return a_.sees(key_head, 0, a_.queries - 1, piece * size_, size_);
  }

  Tensor define_scores() {
    const auto query = [&](const Indices& i) { return a_.query(row_of(joined({0}, i)), i.back()); };
    queries_ = te::compute(joined(part(outer_, KeyHead), {a_.depth}), query, "queries");
    const Shape shape = joined(outer_, {size_});
    const std::int64_t unit = keys_.is_transposed ? min_piece : lanes_;
    const ThinProduct::Terms terms{
        [&](const Indices& i, const Expr& k) {
          return queries_(i[KeyHead], i[Query], i[Member], k);
        },
        [&](const Indices& i, const Expr& k) {
          const Expr at = position(i, i[Column]);
          if (keys_.is_transposed) return select(at < a_.keys, a_.key_at(i[KeyHead], at, k), 0);
          return a_.key_at(i[KeyHead], position(i, select(at < a_.keys, i[Column], 0)), k);
        },
        [&](const Indices& i) { return is_seen(i, i[Column] / unit * unit, unit); },
        [](const Indices&, const Expr&, std::int64_t) { return Expr(true); }};
    products_ = ThinProduct(a_, shape, a_.depth, !keys_.is_transposed, terms, "products");
    const auto score = [&](const Indices& i) {
      return a_.score(row_of(i), position(i, i[Column]), products_.sums(i));
    };
    return scores_ = compute_where(
               shape, [&](const Indices& i) { return is_run_seen(i); }, score, "scores");
  }

  /// After the features come a vector of the piece's peak, and one of its total.
  void define_parts() {
    const ThinProduct::Terms terms{
        [&](const Indices& i, const Expr& k) { return softmax_.weights(replaced(i, Column, k)); },
        [&](const Indices& i, const Expr& k) {
          const Expr value = a_.value_at(i[KeyHead], position(i, k), i[Column]);
          return values_.is_transposed ? select(is_seen(i, k, 1), value, 0) : value;
        },
        [](const Indices&) { return Expr(true); },
        [&](const Indices& i, const Expr& k, std::int64_t count) { return is_seen(i, k, count); }};
    mixed_ = ThinProduct(a_, joined(outer_, {a_.features}), size_, values_.is_transposed, terms,
                         "mixed");
    width_ = simplify(ceil_div(a_.features, lanes_) * lanes_);
    const auto element = [&](const Indices& i) {
      const Indices row = part(i, 0, Column);
      const Expr vector = i[Column] / lanes_ * lanes_;
      return select(vector < width_, select(i[Column] < a_.features, mixed_.sums(i), 0),
                    select(vector == width_, softmax_.peak(row), softmax_.total(row)));
    };
    parts_ = compute_where(
        joined(outer_, {width_ + 2 * lanes_}),
        [&](const Indices& i) { return is_piece_seen(i[Piece], i[KeyHead]); }, element, "parts");
  }

  /// The pieces of a row count by how far their peaks lie under the highest.
  void define_totals() {
    const Shape rows{a_.all_key_heads, a_.rows};
    const Expr piece = te::reduce_axis(outer_[Piece]);
    const auto read = [&](const Indices& i, const Expr& p, const Expr& column) {
      return parts_(p, i[0], i[1] / a_.group, i[1] % a_.group, column);
    };
    const auto highest = [&](const Indices& i) {
      return a_.peak(read(i, piece, width_), {piece}, is_piece_seen(piece, i[0]));
    };
    peak_ = te::compute(rows, highest, "highest");
    shares_ = compute_where(
        joined(rows, {outer_[Piece]}), [&](const Indices& i) { return is_piece_seen(i[2], i[0]); },
        [&](const Indices& i) { return exp(read(i, i[2], width_) - peak_(i[0], i[1])); }, "shares");
    const auto sum = [&](const Indices& i, const Expr& column) {
      return te::sum(shares_(i[0], i[1], piece) * read(i, piece, column), {piece},
                     is_piece_seen(piece, i[0]));
    };
    total_ = te::compute(rows, [&](const Indices& i) { return sum(i, width_ + lanes_); }, "whole");
    sums_ = te::compute(
        joined(rows, {a_.features}), [&](const Indices& i) { return sum(i, i[2]); }, "sums");
  }

  const Attention& a_;
  Placement keys_, values_;
  std::int64_t together_;  ///< The key heads of a task, which then reads one run of memory.
  std::int64_t lanes_, size_;
  Shape outer_;
  Tensor queries_, scores_;
  ThinProduct products_;
  Softmax softmax_;
  ThinProduct mixed_;
  Expr width_;
  Tensor parts_, peak_, shares_, total_, sums_;
};

}  // namespace

AttentionVariant attend_in_place(const Attention& a) {
  const Pieces pieces(a);
  return {std::bind_front(&Pieces::element, pieces), std::bind_front(&Pieces::schedule, pieces)};
}

}  // namespace tw::cpu
