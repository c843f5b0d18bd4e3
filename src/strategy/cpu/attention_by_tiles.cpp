// The scores of a block of rows at a time live in a thread's scratch memory, so memory grows with
// the length and not with its square. A tile of scores that no row of it may see is left out.
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "lower/lower.h"
#include "ops/lists.h"
#include "schedule/decisions.h"
#include "strategy/cpu/attention.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/panels.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// Each panel of keys and of values is used for this many rows while it is close at hand.
constexpr std::int64_t block_rows = 24;

/// The most scores of a task, about a tenth of a second, since a run is interrupted between tasks.
constexpr std::int64_t longest_task = 1 << 25;

/// Rows are padded to whole tiles, which spares the code for other heights. A symbolic number of
/// keys is padded to whole panels, so narrow ones spare short sequences.
Tile best_score_tile(const Attention& a) {
  const std::int64_t two_vectors = 2 * a.target.vector_bytes() / size_of(a.type);
  const bool is_narrow = !as_integer(a.keys) || a.hides_keys();
  Tile tile = best_tile(a.target, a.type, a.rows, is_narrow ? Expr(two_vectors) : a.keys);
  if (const auto rows = as_integer(a.rows); rows > 0)
    tile.rows = ceil_div(*rows, ceil_div(*rows, tile.rows));
  return tile;
}

class Tiles {
 public:
  explicit Tiles(const Attention& a)
      : a_(a),
        score_tile_(best_score_tile(a)),
        value_tile_(best_tile(a.target, a.type, score_tile_.rows, a.features)),
        tiles_(simplify(ceil_div(a.rows, score_tile_.rows))),
        rows_(simplify(tiles_ * score_tile_.rows)),
        softmax_(
            a, define_scores(), run_of_softmax(), [&](const Indices& i) { return is_seen(i); },
            [&](const Indices& i) { return a.factor(row_of(i), i[2]); }) {
    const auto value = [&](const Indices& i) {
      const Expr end = a.end(a.item_of(i[0]), a.queries - 1);
      return select((i[1] < end) & (i[2] < a.features), a.value_at(i[0], i[1], i[2]), 0);
    };
    const std::int64_t run = run_of_values();
    const Expr runs = simplify(ceil_div(a.keys, run));
    values_ = pack(value_tile_, {a.all_key_heads, runs * run, a.features}, 1, value, "values");
    const auto at = [&](const Indices& i, const Indices& k) {
      return Indices{i[0], i[1], k[0] * run + k[1]};
    };
    const Term term = [&](const Indices& i, const Indices& k) {
      return softmax_.weights(at(i, k)) * read_panels(values_, {i[0]}, {at(i, k)[2]}, i[2]);
    };
    value_sums_ = sum_over(domain(), {runs, run}, term, "value_sums",
                           [&](const Indices& i, const Indices& k) { return is_seen(at(i, k)); });
  }

  Shape domain() const { return {a_.all_key_heads, rows_, value_tile_.padded(a_.features)}; }

  Expr element(const Indices& i) const {
    return a_.result(value_sums_(i), softmax_.total(i[0], i[1]));
  }

  void schedule(Schedule& s, const Tensor& output) const {
    const std::vector<Loop> loops = own_loops(s, output);
    const auto [tiles, row] = s.split(loops[1], score_tile_.rows);
    const std::int64_t size = ceil_div(
        decide("queries in a block", block_rows, {8, 12, 16, 32, 48, 64, 128}), score_tile_.rows);
    const auto [blocks, tile] = s.split(tiles, size);
    const auto [task, block] = divide(s, loops[0], blocks, ceil_div(tiles_, size));

    schedule_product(s, {output, value_sums_, {}, {tile, row}, loops[2]}, {value_tile_});
    softmax_.schedule(s, block);
    s.compute_at(scores_, block);
    const std::vector<Loop> own = own_loops(s, scores_);
    schedule_product(s, {scores_, score_sums_, {}, {own[1]}, own[2]}, {score_tile_}, rows_);
    s.compute_at(queries_, block);
    vectorize_stage(s, queries_, a_.target);
    // Both are read one position after another.
    s.compute_at(keys_, task);
    std::vector<Loop> packing = own_loops(s, keys_);
    const auto [vector, lane] = s.split(packing[3], score_tile_.lanes);
    s.reorder({vector, packing[2]});
    s.vectorize(lane);
    s.compute_at(values_, task);
    packing = own_loops(s, values_);
    s.reorder({packing[2], packing[1]});
    unroll_vectors(s, packing[3], value_tile_.lanes);
  }

 private:
  /// A task packs its keys and values into the cache that will read them, so tasks are few. It
  /// takes every so many blocks, since later ones may see more keys. Also gives the loop over
  /// those.
  std::pair<Loop, Loop> divide(Schedule& s, Loop key_head, Loop blocks, const Expr& count) const {
    const Expr least = min(max(a_.rows * a_.keys / longest_task, 1), count);
    const Expr parts = max(count_parts(count, a_.all_key_heads, least), 1);
    Loop part;
    Loop block;
    if (a_.hides_keys()) {
      std::tie(block, part) = s.split(blocks, parts);
      s.reorder({part, block});
    } else {
      std::tie(part, block) = split_into(s, blocks, count, parts);
    }
    const Loop task = s.fuse({key_head, part});
    const auto flops = as_number(simplify(a_.flops()));
    if (!flops || repays_threads(*flops / static_cast<double>(2 * score_tile_.lanes)))
      s.parallel(task);
    return {task, block};
  }

  /// Where nothing is left out, more vectors at once hide the latency of the totals.
  std::int64_t run_of_softmax() const {
    const bool is_long = !a_.hides_keys() && as_integer(a_.keys) >= 8 * score_tile_.lanes;
    return std::min(is_long ? 4 * score_tile_.lanes : score_tile_.width(), max_lanes);
  }

  /// The second product takes so many keys at a time, or leaves them out.
  std::int64_t run_of_values() const {
    return a_.hides_keys() ? score_tile_.width() : std::min<std::int64_t>(score_tile_.lanes, 4);
  }

  /// The rows that fill the last tile repeat the last row.
  Attention::Row row_of(const Indices& i) const { return a_.row_of(i[0], min(i[1], a_.rows - 1)); }

  /// Whether the tile that holds a score is computed.
  Expr is_seen(const Indices& i) const {
    if (!a_.hides_keys()) return true;
    const Expr top = i[1] / score_tile_.rows * score_tile_.rows;
    const Expr bottom = min(top + score_tile_.rows, a_.rows) - 1;
    const std::int64_t width = score_tile_.width();
    return a_.sees(i[0], top / a_.group, bottom / a_.group, i[2] / width * width, width);
  }

  /// Panels as wide as a tile of a matrix for each key head, whose positions run along `axis`.
  /// Those that no query sees are left out.
  Tensor pack(const Tile& tile, const Shape& shape, int axis, const Formula& element,
              std::string name) const {
    const auto at = [&](const Indices& i) {
      return Indices{i[0], i[2], i[1] * tile.width() + i[3]};
    };
    const auto is_needed = [&](const Indices& i) {
      if (!a_.hides_keys()) return Expr(true);
      const std::int64_t width = score_tile_.width();
      return a_.sees(i[0], 0, a_.queries - 1, at(i)[axis] / width * width, width);
    };
    return compute_where(
        {shape[0], ceil_div(shape[2], tile.width()), shape[1], tile.width()}, is_needed,
        [&](const Indices& i) { return element(at(i)); }, std::move(name));
  }

  Tensor define_scores() {
    queries_ = te::compute(
        {a_.all_key_heads, rows_, a_.depth},
        [&](const Indices& i) { return a_.query(row_of(i), i[2]); }, "queries");
    const auto key = [&](const Indices& i) {
      return a_.key_at(i[0], min(i[2], a_.keys - 1), i[1]);
    };
    keys_ = pack(score_tile_, {a_.all_key_heads, a_.depth, a_.keys}, 2, key, "keys");
    const Expr keys = ceil_div(a_.keys, run_of_values()) * run_of_values();
    const Shape shape{a_.all_key_heads, rows_,
                      score_tile_.padded(a_.hides_keys() ? simplify(keys) : a_.keys)};
    const Term term = [&](const Indices& i, const Indices& k) {
      return queries_(i[0], i[1], k[0]) * read_panels(keys_, {i[0]}, k, i[2]);
    };
    score_sums_ = sum_over(shape, {a_.depth}, term, "score_sums");
    return scores_ = compute_where(
               shape, [&](const Indices& i) { return is_seen(i); },
               [&](const Indices& i) { return a_.score(row_of(i), i[2], score_sums_(i)); },
               "scores");
  }

  const Attention& a_;
  Tile score_tile_, value_tile_;
  Expr tiles_, rows_;
  Tensor queries_, keys_, score_sums_, scores_;
  Softmax softmax_;
  Tensor values_, value_sums_;
};

}  // namespace

AttentionVariant attend_by_tiles(const Attention& a, Shape& domain) {
  const Tiles tiles(a);
  domain = tiles.domain();
  return {std::bind_front(&Tiles::element, tiles), std::bind_front(&Tiles::schedule, tiles)};
}

}  // namespace tw::cpu
