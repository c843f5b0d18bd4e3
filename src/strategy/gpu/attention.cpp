// A block takes a tile of rows through the keys once, a step of keys at a time. Each step gives a
// softmax of its own, and one reduction joins these, so no score outlives its step. Where rows are
// few, several blocks each take a piece of the steps, and the same reduction joins the pieces.
#include "strategy/attention.h"

#include <algorithm>
#include <numeric>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "ops/lists.h"
#include "schedule/decisions.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/tensor_cores.h"
#include "te/definition.h"
#include "te/running_softmax.h"

namespace tw::gpu {
namespace {

using te::join_softmaxes, te::peak_of, te::sum_of, te::with_peak;

/// A thread's sums, of which each takes three registers.
constexpr std::int64_t max_own_sums = 32;
constexpr std::int64_t max_own_features = 16;
constexpr std::int64_t own_keys = 4;

/// More would leave a multiprocessor too few blocks to hide their waits for memory.
constexpr std::int64_t max_shared_bytes = 48 * 1024L;

/// The blocks of a few rows are small, so a multiprocessor needs this many to keep memory busy.
constexpr std::int64_t blocks_in_flight = 8;

/// This bounds the memory between the two launches, however many keys there are.
constexpr std::int64_t max_pieces = 64;
constexpr std::int64_t joining_threads = 8;

constexpr std::int64_t max_blocks_along_y = 1 << 15;

/// The first indices of every stage. A panel is a run of features, and there is usually one.
enum Axis : std::uint8_t { KeyHead, RowTile, Panel, Piece, Step };

/// A block is teams of threads. A team has rows of its own, and divides their keys, and then their
/// features, among its members.
struct Teams {
  Teams(const Attention& a, std::int64_t count, std::int64_t most_rows)
      : count(count),
        members(typical(a.features) <= 8 * vector_lanes ? 8 : 16),
        own_features(std::min(ceil_div(typical(a.features), members * vector_lanes) * vector_lanes,
                              max_own_features)),
        own_rows(std::min(most_rows, max_own_sums / own_features)) {
    // The slabs take what shared memory is left, at most half of it for the values.
    const auto padded = [](std::int64_t row) { return row + vector_lanes; };
    std::int64_t room = std::min(a.target.gpu.shared_bytes, max_shared_bytes) / size_of(a.type) -
                        height() * (padded(keys()) + 2 * padded(members));
    for (value_slab = keys(); value_slab > vector_lanes && value_slab * padded(width()) > room / 2;)
      value_slab /= 2;
    room -= value_slab * padded(width());
    const std::int64_t vectors = ceil_div(typical(a.depth), vector_lanes);
    const std::int64_t fit = room / (height() + keys()) / vector_lanes - 1;
    key_slab = ceil_div(vectors, ceil_div(vectors, std::max<std::int64_t>(fit, 1))) * vector_lanes;
  }

  std::int64_t count, members;
  std::int64_t own_features, own_rows;  ///< Of one thread.
  std::int64_t key_slab, value_slab;    ///< The depth of what each product copies at once.

  std::int64_t threads() const { return count * members; }
  std::int64_t height() const { return count * own_rows; }
  std::int64_t width() const { return members * own_features; }
  std::int64_t keys() const { return members * own_keys; }  ///< Of a step.
};

class OnePass {
 public:
  OnePass(const Attention& a, const Teams& teams, bool divides_keys)
      : a_(a),
        teams_(teams),
        tasks_(simplify(Shape{a.all_key_heads, ceil_div(a.rows, teams.height()),
                              ceil_div(a.features, teams.width())})) {
    const Expr steps = ceil_div(a.keys, teams.keys());
    const Expr blocks = max(tasks_[KeyHead] * smallest(tasks_[RowTile] * tasks_[Panel]), 1);
    const Expr wanted = ceil_div(blocks_in_flight * a.target.gpu.multiprocessors, blocks);
    stride_ = divides_keys ? simplify(clamp(wanted, 1, max_pieces)) : 1;
    tasks_.push_back(simplify(max(min(steps, stride_), 1)));
    steps_ = joined(tasks_, {simplify(ceil_div(steps, stride_))});
    define_scores();
    define_weights();
    define_sums();
  }

  /// With all the keys in one piece, the threads store the result from their registers.
  AttentionVariant whole(Shape& domain) const {
    domain = {tasks_[KeyHead], tasks_[RowTile] * teams_.height(), tasks_[Panel] * teams_.width()};
    const auto element = [*this](const Indices& i) {
      const Indices at = place(i, 0);
      return a_.result(sum_of(running_(at)), totals_(part(at, 0, totals_.rank())));
    };
    const auto schedule = [*this](Schedule& s, const Tensor& output) {
      const std::vector<Loop> loops = s.get_loops(output);
      const auto [tile, panel, row, feature] =
          s.tile(loops[1], loops[2], teams_.height(), teams_.width());
      // Neighbouring blocks share their keys, and none divides by an open size to find its place.
      s.reorder({panel, tile});
      const auto [heads, head] = s.split(s.fuse({loops[0], panel}), max_blocks_along_y);
      s.bind(heads, GpuAxis::BlockZ);
      s.bind(head, GpuAxis::BlockY);
      s.bind(tile, GpuAxis::BlockX);
      const auto [own_vector, member, lane] = split_features(s, feature);
      spread(s, row, member, {own_vector, lane});
      schedule_block(s, tile);
    };
    return {element, schedule};
  }

  /// The blocks store their pieces, with a row's total after each thread's sums.
  AttentionVariant in_pieces() const {
    const auto store = [&](const Indices& i) {
      return select(i.back() < teams_.own_features, running_(i),
                    with_peak(peak_of(running_(i)), totals_(part(i, 0, totals_.rank()))));
    };
    const Tensor pieces = te::compute(running_.shape(), store, "pieces");
    const auto join = [&](bool totals, std::string name) {
      const Expr piece = te::reduce_axis(tasks_[Piece], "piece");
      const auto element = [&](const Indices& i) {
        Indices at = place(i, piece);
        if (totals) at.back() = teams_.own_features;
        return join_softmaxes(pieces(at), {piece});
      };
      return te::compute({a_.all_key_heads, a_.rows, a_.features}, element, std::move(name));
    };
    const Tensor sums = join(false, "joined_sums");
    const Tensor totals = join(true, "joined_totals");
    const auto element = [=, &a = a_](const Indices& i) {
      return a.result(sum_of(sums(i)), sum_of(totals(i)));
    };
    const auto schedule = [=, *this](Schedule& s, const Tensor& output) {
      // The open sizes go outermost, so that a block finds its place without dividing by them.
      std::vector<Loop> loops = s.get_loops(pieces);
      s.reorder({loops[RowTile], loops[KeyHead]});
      s.bind(s.fuse({loops[RowTile], loops[KeyHead], loops[Panel]}), GpuAxis::BlockX);
      s.bind(loops[Piece], GpuAxis::BlockY);
      spread(s, loops[Step], loops[Step + 1], {loops.back()});
      schedule_block(s, loops[Piece]);

      loops = s.get_loops(output);
      const auto [run, feature] = s.split(loops[2], a_.target.gpu.warp);
      s.reorder({loops[1], loops[0]});
      s.bind(s.fuse({loops[1], loops[0], run}), GpuAxis::BlockX);
      s.bind(feature, GpuAxis::ThreadX);
      for (const Tensor& stage : {sums, totals}) {
        s.compute_at(stage, feature);
        reduce_over_threads(s, {s.get_loops(stage).back()}, joining_threads, GpuAxis::ThreadY);
      }
    };
    return {element, schedule};
  }

 private:
  /// A stage with a matrix for each step.
  Tensor of_step(
      const Expr& rows, const Expr& columns, std::string name,
      const std::function<Expr(const Indices&, const Expr&, const Expr&)>& element) const {
    const auto at = [&](const Indices& i) {
      return element(part(i, 0, Step + 1), i[Step + 1], i[Step + 2]);
    };
    return te::compute(joined(steps_, {rows, columns}), at, std::move(name));
  }

  /// Pieces take turns at the steps, so that they share a window or a short length evenly.
  Expr position(const Indices& step, const Expr& key) const {
    return (step[Step] * stride_ + step[Piece]) * teams_.keys() + key;
  }

  /// The rows that fill the last tile repeat the last row.
  Attention::Row row_of(const Indices& step, const Expr& row) const {
    return a_.row_of(step[KeyHead], min(step[RowTile] * teams_.height() + row, a_.rows - 1));
  }

  /// Where `running_` has an element of the result.
  Indices place(const Indices& i, const Expr& piece) const {
    const Expr vector = i[2] % teams_.width() / vector_lanes;
    return {i[0],
            i[1] / teams_.height(),
            i[2] / teams_.width(),
            piece,
            i[1] % teams_.height(),
            vector % teams_.members,
            vector / teams_.members * vector_lanes + i[2] % vector_lanes};
  }

  void define_scores() {
    const Expr depth = rounded_up(a_.depth, teams_.key_slab);
    queries_ = of_step(teams_.height(), depth, "queries", [&](auto& step, auto& row, auto& k) {
      return select(is_below(k, a_.depth), a_.query(row_of(step, row), k), 0);
    });
    keys_ = of_step(teams_.keys(), depth, "keys", [&](auto& step, auto& key, auto& k) {
      const Expr at = position(step, key);
      return select((at < a_.keys) & is_below(k, a_.depth), a_.key_at(step[KeyHead], at, k), 0);
    });
    products_ =
        of_step(teams_.height(), teams_.keys(), "products", [&](auto& step, auto& row, auto& key) {
          const Expr k = te::reduce_axis(depth);
          return te::sum(queries_(joined(step, {row, k})) * keys_(joined(step, {key, k})), {k});
        });
    scores_ =
        of_step(teams_.height(), teams_.keys(), "scores", [&](auto& step, auto& row, auto& key) {
          return a_.score(row_of(step, row), position(step, key),
                          products_(joined(step, {row, key})));
        });
  }

  /// Each member finds the peak of its own keys, and then the highest of its team's.
  void define_weights() {
    const Expr own = te::reduce_axis(own_keys, "own");
    const Expr other = te::reduce_axis(teams_.members, "member");
    const auto by_member = [&](std::string name, const auto& element) {
      return of_step(teams_.height(), teams_.members, std::move(name), element);
    };
    const auto by_key = [&](std::string name, const auto& element) {
      return of_step(teams_.height(), teams_.keys(), std::move(name), element);
    };
    own_peaks_ = by_member("own_peaks", [&](auto& step, auto& row, auto& member) {
      return a_.peak(scores_(joined(step, {row, own * teams_.members + member})), {own});
    });
    peaks_ = by_member("peaks", [&](auto& step, auto& row, auto&) {
      return a_.peak(own_peaks_(joined(step, {row, other})), {other});
    });
    powers_ = by_key("powers", [&](auto& step, auto& row, auto& key) {
      return exp(scores_(joined(step, {row, key})) -
                 peaks_(joined(step, {row, key % teams_.members})));
    });
    own_totals_ = by_member("own_totals", [&](auto& step, auto& row, auto& member) {
      return te::sum(powers_(joined(step, {row, own * teams_.members + member})), {own});
    });
    weights_ = by_key("weights", [&](auto& step, auto& row, auto& key) {
      return powers_(joined(step, {row, key})) * a_.factor(row_of(step, row), position(step, key));
    });
  }

  /// What lies beyond the length may be anything. It is cleared after it has been loaded, since
  /// loads under a condition that reads memory are not joined into vectors.
  Expr value(const Expr& key_head, const Expr& at, const Expr& feature) const {
    const Expr loaded = select((at < a_.keys) & is_below(feature, a_.features),
                               a_.value_at(key_head, at, feature), 0);
    const Expr end = a_.end(a_.item_of(key_head), a_.queries - 1);
    if (can_prove(end >= a_.keys)) return loaded;
    return bitcast(a_.type, bitcast(DType::Int32, loaded) & -cast(DType::Int32, at < end));
  }

  /// A thread keeps its sums in slots, and in one more the total of its own keys' powers.
  void define_sums() {
    values_ = of_step(teams_.keys(), teams_.width(), "values", [&](auto& step, auto& key, auto& f) {
      return value(step[KeyHead], position(step, key), step[Panel] * teams_.width() + f);
    });
    mixed_ = of_step(teams_.height(), teams_.width(), "mixed", [&](auto& step, auto& row, auto& f) {
      const Expr key = te::reduce_axis(teams_.keys(), "key");
      return te::sum(weights_(joined(step, {row, key})) * values_(joined(step, {key, f})), {key});
    });
    const auto join_steps = [&](const Indices& i) {
      const Indices step = joined(part(i, 0, Step), {te::reduce_axis(steps_[Step], "step")});
      const auto& [row, member, slot] = std::tie(i[Step], i[Step + 1], i[Step + 2]);
      const Expr feature =
          (slot / vector_lanes * teams_.members + member) * vector_lanes + slot % vector_lanes;
      const Expr sum = select(slot < teams_.own_features, mixed_(joined(step, {row, feature})),
                              own_totals_(joined(step, {row, member})));
      const Expr is_seen =
          a_.sees(i[KeyHead], row_of(i, 0).query, row_of(i, teams_.height() - 1).query,
                  position(step, 0), teams_.keys());
      return join_softmaxes(with_peak(peaks_(joined(step, {row, member})), sum), {step[Step]},
                            is_seen);
    };
    const Shape members = joined(tasks_, {teams_.height(), teams_.members});
    running_ = te::compute(joined(members, {teams_.own_features + 1}), join_steps, "running");
    shares_ = te::compute(
        members,
        [&](const Indices& i) { return sum_of(running_(joined(i, {teams_.own_features}))); },
        "shares");
    const Expr other = te::reduce_axis(teams_.members, "member");
    totals_ = te::compute(
        members,
        [&](const Indices& i) { return te::sum(shares_(replaced(i, Step + 1, other)), {other}); },
        "totals");
  }

  /// Neighbouring members have neighbouring vectors of features.
  std::array<Loop, 3> split_features(Schedule& s, Loop feature) const {
    const auto [vector, lane] = s.split(feature, vector_lanes);
    const auto [own_vector, member] = s.split(vector, teams_.members);
    return {own_vector, member, lane};
  }

  /// Gives each thread its part of a stage. Its rows and the loops `own` are unrolled, within any
  /// `rolled` ones. The `outer` ones are around the threads.
  void spread(Schedule& s, Loop row, Loop member, std::vector<Loop> own,
              std::vector<Loop> outer = {}, const std::vector<Loop>& rolled = {}) const {
    const auto [own_row, team] = s.split(row, teams_.count);
    own.insert(own.begin(), own_row);
    for (const std::vector<Loop>& loops : {{team, member}, rolled, own})
      outer.insert(outer.end(), loops.begin(), loops.end());
    s.reorder(outer);
    s.bind(team, GpuAxis::ThreadY);
    s.bind(member, GpuAxis::ThreadX);
    for (const Loop loop : own) s.unroll(loop);
  }

  /// Places a stage, and gives its loops from that over rows on.
  static std::vector<Loop> place_at(Schedule& s, const Tensor& stage, Loop at, int skipped) {
    const std::vector<Loop> loops = s.get_loops(stage);
    s.compute_at(stage, at);
    return {loops.begin() + skipped, loops.end()};
  }

  /// Arranges a product whose columns are split into `member` and `own`. Gives the loop over slabs.
  Loop multiply(Schedule& s, Loop row, Loop member, std::vector<Loop> own, Loop depth,
                std::int64_t slab_depth) const {
    const auto [slab, in_slab] = s.split(depth, slab_depth);
    const auto [vector, lane] = s.split(in_slab, vector_lanes);
    own.insert(own.begin(), lane);
    spread(s, row, member, own, {slab}, {vector});
    return slab;
  }

  /// All threads copy a slab to shared memory, in the order in which it lies in global memory.
  void load(Schedule& s, const Tensor& slab, Loop at) const {
    const Definition& copy = *slab->definition;
    const bool is_transposed =
        !runs_along(copy.value, copy.axes.back()) && runs_along(copy.value, copy.axes.end()[-2]);
    std::vector<Loop> loops = place_at(s, slab, at, Step + 1);
    if (is_transposed) std::swap(loops[0], loops[1]);
    s.reorder(loops);
    // Twice as many halves fill a load.
    const std::int64_t row = same(slab, values_) ? teams_.width() : teams_.key_slab;
    std::int64_t lanes = vector_lanes;
    visit(copy.value, [&](const Expr& node) {
      if (node->kind == Kind::Load && is_half(node.dtype()))
        lanes = std::gcd(row, 2 * vector_lanes);
    });
    const Loop turn = spread_over_threads(s, loops, teams_.threads(), GpuAxis::ThreadX,
                                          is_transposed ? 1 : lanes);
    // Single elements, each under a test of its own, would make long code.
    if (!is_transposed && lanes_in(same(slab, values_) ? a_.features : a_.depth) > 1)
      s.unroll(turn);
  }

  void schedule_block(Schedule& s, Loop block) const {
    const auto by_member = [&](const Tensor& stage, Loop at, int skipped) {
      const std::vector<Loop> loops = place_at(s, stage, at, skipped);
      spread(s, loops[0], loops[1], {loops.begin() + 2, loops.end()});
    };
    for (const Tensor& stage : {totals_, shares_}) by_member(stage, block, Step);
    std::vector<Loop> loops = place_at(s, running_, block, Step);
    const Loop step = loops.back();
    spread(s, loops[0], loops[1], {loops[2]}, {step});

    loops = place_at(s, mixed_, step, Step + 1);
    const auto [own_vector, member, lane] = split_features(s, loops[1]);
    load(s, values_,
         multiply(s, loops[0], member, {own_vector, lane}, loops[2], teams_.value_slab));

    const auto by_key = [&](const Tensor& stage) {
      loops = place_at(s, stage, step, Step + 1);
      const auto [own_key, owner] = s.split(loops[1], teams_.members);
      if (loops.size() == 2) return spread(s, loops[0], owner, {own_key});
      const Loop slab = multiply(s, loops[0], owner, {own_key}, loops[2], teams_.key_slab);
      for (const Tensor& operand : {queries_, keys_}) load(s, operand, slab);
    };
    by_key(weights_);
    by_member(own_totals_, step, Step + 1);
    by_key(powers_);
    for (const Tensor& stage : {peaks_, own_peaks_, s.cache_write(own_peaks_)})
      by_member(stage, step, Step + 1);
    for (const Tensor& stage : {scores_, products_}) by_key(stage);
  }

  const Attention& a_;
  Teams teams_;
  Shape tasks_, steps_;  ///< The extents of the axes before `Step`, and of all.
  Expr stride_;          ///< The number of pieces, if there are keys enough.
  Tensor queries_, keys_, products_, scores_;
  Tensor own_peaks_, peaks_, powers_, own_totals_, weights_;
  Tensor values_, mixed_, running_, shares_, totals_;
};

AttentionVariant attend_in_tiles(const Attention& a, Shape& domain) {
  const Teams teams(a, decide("teams", 8, {4, 8, 16}), decide("rows of a team", 4, {1, 2, 4}));
  return OnePass(a, teams, false).whole(domain);
}

/// One query's heads share each load of their key head.
AttentionVariant attend_in_pieces(const Attention& a) {
  return OnePass(a, Teams(a, smallest(a.rows) <= 4 ? 4 : 8, 1), true).in_pieces();
}

}  // namespace

ScheduledKernel attention(Draft& draft) {
  std::optional<ScheduledKernel> kernel = tensor_attention(draft, attend_in_pieces);
  return kernel ? *std::move(kernel) : attend(draft, attend_in_tiles, attend_in_pieces);
}

}  // namespace tw::gpu
