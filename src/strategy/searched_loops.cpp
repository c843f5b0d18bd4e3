#include "strategy/searched_loops.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/polynomial.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "lower/lower.h"
#include "schedule/decisions.h"
#include "strategy/accesses.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"

namespace tw::searched {
namespace {

using Loops = std::vector<Loop>;

/// The most operations that unrolling may write out, which bounds the time to compile.
constexpr std::int64_t max_unrolled_operations = 600;

/// An axis of this many elements at most is a pixel's colours, or a number's parts.
constexpr std::int64_t short_axis = 4;

/// What an open size may be. A step that suits no size in use is then found out by measuring.
constexpr std::int64_t open_size = 4096;

void append(Loops& loops, const Loops& more) {
  loops.insert(loops.end(), more.begin(), more.end());
}

std::int64_t size_of_axis(const Expr& axis) { return as_integer(axis->extent).value_or(open_size); }

/// Puts these loops of a stage inside all its others.
void move_inward(Schedule& s, const Tensor& stage, const Loops& inner) {
  const Loops before = cpu::own_loops(s, stage);
  Loops order = before;
  std::erase_if(order,
                [&](Loop loop) { return std::ranges::count(inner, loop.id, &Loop::id) > 0; });
  append(order, inner);
  if (!std::ranges::equal(order, before, {}, &Loop::id, &Loop::id)) s.reorder(order);
}

/// Gives the loops over the vectors of a tile's row and over their lanes.
Loops unroll_vectors(Schedule& s, Loop columns, const Tile& tile) {
  Loops loops{columns};
  if (tile.vectors > 1) {
    const auto [vector, lane] = s.split(columns, tile.lanes);
    s.unroll(vector);
    loops = {vector, lane};
  }
  s.vectorize(loops.back());
  return loops;
}

/// Orders the loops of a stage's reduction but for `slabs`, and unrolls the innermost. Gives those
/// that are left, and those that are unrolled.
std::pair<Loops, Loops> arrange_terms(Schedule& s, const Subject& subject, const Tile& tile,
                                      const Loops& slabs = {}) {
  Loops rolled = cpu::own_loops(s, subject.stage);
  std::erase_if(rolled, [&](Loop loop) {
    return !state_of(s).iters[loop.id].reduces || std::ranges::count(slabs, loop.id, &Loop::id) > 0;
  });
  if (rolled.empty()) return {};
  if (rolled.size() > 1 && subject.decide("first term inmost", 0, {0, 0, 0, 0, 1}) != 0)
    std::ranges::rotate(rolled, rolled.begin() + 1);
  const Stage stage = state_of(s).stages[state_of(s).find(subject.stage)];
  const std::map<IterId, Expr> extents = full_extents(stage);
  const auto size = [&](Loop loop) { return as_integer(extents.at(loop.id)).value_or(open_size); };
  const std::int64_t most = max_unrolled_operations / tile.rows / tile.vectors /
                            (count_operations(stage.definition->value) + 1);
  Options options{1, 1};
  for (const std::int64_t part : {2, 4, 8}) {
    if (part < size(rolled.back()) && part <= most) add(options, part, 1);
  }
  std::int64_t whole = 1;
  for (auto loop = rolled.rbegin(); loop != rolled.rend(); ++loop) {
    whole *= std::min(size(*loop), open_size);
    if (whole > std::min<std::int64_t>(most, 32)) break;
    add(options, whole, loop + 1 == rolled.rend() ? 4 : 2);
  }
  std::int64_t count = subject.decide("unrolled terms", 1, options);
  Loops unrolled;
  while (count > 1 && !rolled.empty()) {
    const Loop loop = rolled.back();
    if (size(loop) > count) {
      std::tie(rolled.back(), unrolled.emplace_back()) = s.split(loop, count);
    } else {
      unrolled.push_back(loop);
      rolled.pop_back();
    }
    s.unroll(unrolled.back());
    count /= std::max<std::int64_t>(size(loop), 1);
  }
  std::ranges::reverse(unrolled);
  return {rolled, unrolled};
}

class LoopArranger {
 public:
  LoopArranger(Schedule& s, const Subject& subject, const Target& target)
      : s_(s),
        subject_(subject),
        target_(target),
        definition_(definition_of(s, subject.stage)),
        axes_(all_axes(definition_)),
        rank_(static_cast<int>(definition_.axes.size())),
        loads_(loads_in(definition_)),
        loops_(cpu::own_loops(s, subject.stage)) {
    for (int axis = 0; axis < std::ssize(axes_); ++axis) {
      counts_.push_back(size_of_axis(axes_[axis]));
      if (counts_.back() > 1) (axis < rank_ ? spatial_ : reducing_).push_back(axis);
    }
  }

  Arranged run() {
    const int vector_axis = definition_.body ? none : choose_vector_axis();
    if (vector_axis >= rank_) {
      vectorize_terms(vector_axis);
    } else if (vector_axis != none) {
      cut_tile(vector_axis);
    }
    Loops order = cut_blocks();
    const bool has_blocks = !order.empty();
    const std::size_t block_count = order.size();
    append(order, slabs_);
    append(order, order_tiles());
    Loops outer = order;
    append(order, inner_);
    move_inward(s_, subject_.stage, order);
    if (has_blocks && subject_.decide("parallel", 0, {1}) != 0) {
      const Loop task = s_.fuse({outer.begin(), outer.begin() + block_count});
      s_.parallel(task);
      outer.erase(outer.begin() + 1, outer.begin() + block_count);
      outer[0] = task;
    }
    result_.homes.insert(result_.homes.begin(), outer.begin(), outer.end());
    if (is_box_) result_.tile_loop = outer.back();
    return result_;
  }

 private:
  /// Whether some load has this axis in its last index, and steps along it by one or two.
  bool is_read_along(int axis) const {
    return std::ranges::any_of(loads_, [&](const Expr& load) {
      if (load->args.empty() || !uses(load->args.back(), axes_[axis])) return false;
      return as_integer(linear_stride(load->args.back(), axes_[axis]).value_or(1)).value_or(3) < 3;
    });
  }

  bool is_transposed(int along, int across) const {
    return std::ranges::any_of(
        loads_, [&](const Expr& load) { return is_turned(load, axes_[along], axes_[across]); });
  }

  bool is_shared_along(int axis) const {
    return std::ranges::any_of(loads_, [&](const Expr& load) { return !uses(load, axes_[axis]); });
  }

  bool ends_short() const { return spatial_.size() > 1 && counts_[spatial_.back()] <= short_axis; }

  int choose_vector_axis() const {
    Options options;
    for (const int axis : spatial_) {
      const bool is_last = axis == spatial_.back();
      const bool fits = is_last || (ends_short() && axis == spatial_.end()[-2]);
      const bool suits_loads = is_read_along(axis) || reducing_.empty();
      add(options, axis + 1, !fits ? 1 : !suits_loads ? 3 : is_last ? 12 : 8);
    }
    if (!reducing_.empty()) {
      const int axis = reducing_.back();
      const bool has_rival = !spatial_.empty() && is_read_along(spatial_.back());
      add(options, axis + 1, is_read_along(axis) && counts_[axis] >= 8 && !has_rival ? 12 : 1);
    }
    return static_cast<int>(subject_.decide("vector axis", 0, options)) - 1;
  }

  /// Joins an axis with some of those before it, from `axes`, which then loses them.
  void fuse_into(int axis, std::vector<int>& axes, std::int64_t lanes) {
    const auto end = std::ranges::find(axes, axis) + 1;
    Options options;
    std::int64_t size = 1;
    for (int more = 0; more < std::min<int>(end - axes.begin(), 3); ++more) {
      const bool is_ragged = size < 4 * lanes && size % lanes != 0;
      const int weight = more == 0 ? 12 : !is_ragged ? 1 : 2 * size <= lanes ? 48 : 4;
      add(options, more, weight);
      size *= std::min(counts_[end[-1 - more]], open_size);
    }
    const auto first = end - 1 - subject_.decide("fused axes", 0, options);
    if (*first == axis) return;
    loops_[axis] = s_.fuse({loops_.begin() + *first, loops_.begin() + axis + 1});
    for (auto other = first; other + 1 != end; ++other)
      counts_[axis] = std::min(counts_[axis], open_size * open_size) * counts_[*other];
    axes.erase(first, end - 1);
    is_fused_ = true;
  }

  std::int64_t choose_vectors(int axis, std::int64_t lanes, Options options) const {
    std::erase_if(options, [&](std::int64_t n) { return (n - 1) * lanes >= counts_[axis]; });
    return subject_.decide("vectors", 1, std::move(options));
  }

  /// Each lane keeps a partial result.
  void vectorize_terms(int axis) {
    const std::int64_t lanes = lanes_of(definition_, target_);
    fuse_into(axis, reducing_, lanes);
    const std::int64_t width =
        std::min(lanes * choose_vectors(axis, lanes, {1, 2, 2, 4, 4, 4, 8}), max_lanes);
    const Loop lane = s_.split(loops_[axis], width).second;
    inner_ = cpu::own_loops(s_, subject_.stage);
    std::erase_if(inner_, [&](Loop loop) {
      return loop.id == lane.id || !state_of(s_).iters[loop.id].reduces;
    });
    result_.homes = inner_;
    inner_.push_back(lane);
    move_inward(s_, subject_.stage, inner_);
    s_.vectorize(lane);
  }

  void choose_rows(Tile& tile) {
    Options axes;
    for (const int axis : spatial_) {
      const bool follows =
          axis > tile.vector_axis ||
          (reducing_.empty() ? is_transposed(axis, tile.vector_axis) : is_read_along(axis));
      const bool is_reused = is_shared_along(axis) && !reducing_.empty();
      const bool is_next = axis + 1 == tile.vector_axis;
      if (axis != tile.vector_axis) add(axes, axis, follows ? 8 : is_reused ? 4 : is_next ? 2 : 1);
    }
    if (axes.empty()) return;
    const int axis = static_cast<int>(subject_.decide("row axis", axes[0], axes));
    const std::int64_t each = tile.vectors * (count_operations(definition_.value) + 1);
    Options rows{1};
    if (counts_[axis] <= short_axis && (axis > tile.vector_axis || is_shared_along(axis))) {
      add(rows, counts_[axis], 6);
    } else if (!reducing_.empty() && is_shared_along(axis)) {
      // The sums, a row of vectors and one broadcast number must all stay in registers.
      const std::int64_t most = (target_.vector_registers() - 1) / tile.vectors - 1;
      // Open rows need code for every height of a tile, and may well be few.
      if (!as_integer(axes_[axis]->extent)) add(rows, 1, 1);
      for (const std::int64_t count : {2, 3, 4, 5, 6, 7, 8, 10, 12, 14}) {
        if (count <= most) add(rows, count, count == most ? 5 : 3 * count >= 2 * most ? 2 : 1);
      }
    } else if (reducing_.empty() && is_transposed(axis, tile.vector_axis)) {
      // Lowering turns a square of such rows by shuffles.
      rows = {1,          tile.lanes / 2, tile.lanes,    tile.lanes,
              tile.lanes, 2 * tile.lanes, 4 * tile.lanes};
      unrolls_rows_ = false;
    } else {
      rows = {1, 1, 1, 1, 1, 1, 2, 2, 3, 4, 8};
    }
    std::erase_if(rows, [&](std::int64_t count) {
      return count < 1 || count > counts_[axis] ||
             (unrolls_rows_ && count > 1 && count * each > max_unrolled_operations);
    });
    tile.rows = subject_.decide("rows", 1, rows);
    if (tile.rows > 1) tile.row_axis = axis;
  }

  /// Cuts the reduction into slabs, and moves the sums of a tile to a stage of their own.
  void place_sums() {
    const int first = reducing_.empty() ? none : reducing_[0];
    Options sizes{0, 0, 0};
    for (const std::int64_t size : {4, 8, 16, 32, 64, 128, 256, 512}) {
      if (first == none || 2 * size > counts_[first]) break;
      // A panel of a long reduction would not stay in the cache from one tile to the next.
      add(sizes, size, size >= 256 && counts_[first] >= open_size && result_.tile.rows > 1 ? 4 : 1);
    }
    const std::int64_t slab = subject_.decide("slab", 0, sizes);
    const Tile& tile = result_.tile;
    const auto is_open = [&](int axis) { return axis != none && !as_integer(axes_[axis]->extent); };
    // An unrolled reader is repeated for every size that a tile may have.
    const bool has_many_sizes = tile.rows > 1 && is_open(tile.row_axis);
    const Options ways =
        has_many_sizes ? Options{2, 2, 2, 2, 2, 2, 2, 0} : Options{1, 1, 1, 1, 1, 1, 2, 0};
    // A piece of fused axes is no box, which is all that a stage can be computed in.
    if (is_box_) result_.sums = static_cast<Sums>(subject_.decide("sums", 0, ways));
    const bool is_apart = result_.sums != Sums::InPlace;
    if (slab > 0) slabs_ = {s_.split(loops_[first], slab).first};
    if (is_apart && slab > 0) {
      result_.reducer = s_.rfactor(slabs_[0]);
      slabs_ = {cpu::own_loops(s_, subject_.stage).back()};
    } else if (is_apart) {
      result_.reducer = s_.cache_write(subject_.stage);
    } else {
      const auto [rolled, unrolled] = arrange_terms(s_, subject_, result_.tile, slabs_);
      inner_ = result_.homes = rolled;
      append(inner_, unrolled);
      result_.reducer = subject_.stage;
    }
  }

  void cut_tile(int axis) {
    Tile& tile = result_.tile = {.vector_axis = axis, .lanes = lanes_of(definition_, target_)};
    fuse_into(axis, spatial_, tile.lanes);
    is_box_ = !is_fused_;
    const bool reduces = definition_.reduction.has_value();
    tile.vectors = choose_vectors(
        axis, tile.lanes, reduces ? Options{1, 2, 2, 3, 4, 4, 4, 8} : Options{1, 1, 1, 2, 2, 4});
    choose_rows(tile);
    if (reduces) place_sums();

    Loops rows;
    if (const int row = tile.row_axis; row != none) {
      const Tail tail = reduces ? Tail::Balance : Tail::Peel;
      std::tie(loops_[row], rows.emplace_back()) = s_.split(loops_[row], tile.rows, tail);
      counts_[row] = ceil_div(counts_[row], tile.rows);
    }
    const auto [tiles, columns] = s_.split(loops_[axis], tile.width());
    loops_[axis] = tiles;
    counts_[axis] = ceil_div(counts_[axis], tile.width());
    append(inner_, rows);
    inner_.push_back(columns);
    move_inward(s_, subject_.stage, inner_);
    inner_.pop_back();
    if (!unrolls_rows_ && !rows.empty() && tile.vectors > 1) {
      const auto [vector, lane] = s_.split(columns, tile.lanes);
      inner_.insert(inner_.end() - 1, vector);
      inner_.push_back(lane);
      s_.vectorize(lane);
      return;
    }
    const bool stays_rolled = result_.sums == Sums::OnStack;
    if (unrolls_rows_ && !stays_rolled && !rows.empty()) s_.unroll(rows[0]);
    // One wide vector runs the steps of several side by side.
    const bool is_wide = stays_rolled || (!reduces && tile.width() <= max_lanes);
    append(inner_, unroll_vectors(s_, columns, is_wide ? Tile() : tile));
  }

  /// Gives the loops over blocks. An axis whose blocks are one tile each leaves `spatial_`.
  Loops cut_blocks() {
    if (state_of(s_).stages[state_of(s_).find(subject_.stage)].compute_at != none) return {};
    Loops blocks;
    const Tile& tile = result_.tile;
    const std::vector<int> axes = spatial_;
    for (const int axis : axes) {
      if (counts_[axis] == 1) continue;
      const bool is_first = blocks.empty() && (counts_[axis] > short_axis || axis == axes.back());
      const bool has_panels = axis == result_.tile.vector_axis && result_.tile.rows > 1 &&
                              (definition_.reduction || !unrolls_rows_);
      Options sizes;
      add(sizes, 0, is_first || has_panels ? 3 : 40);
      add(sizes, 1, has_panels ? 8 : 1);
      for (std::int64_t size = 2; size < counts_[axis] && size <= open_size; size *= 2) {
        const bool is_fair = 8 * size <= counts_[axis] && (32 * size > counts_[axis] || size == 32);
        const std::int64_t elements = size * (axis == tile.vector_axis ? tile.width()
                                              : axis == tile.row_axis  ? tile.rows
                                                                       : 1);
        const bool is_square = subject_.copies_squares && (elements == 128 || elements == 256);
        add(sizes, size, is_square ? 60 : is_first && is_fair ? 4 : 1);
      }
      const std::int64_t size = subject_.decide(fmt::format("block {}", axis), 0, sizes);
      if (size == 1) {
        blocks.push_back(loops_[axis]);
        std::erase(spatial_, axis);
      } else if (size > 1) {
        std::tie(blocks.emplace_back(), loops_[axis]) = s_.split(loops_[axis], size);
      }
    }
    if (blocks.size() > 1 && subject_.decide("last block outmost", 0, {0, 0, 1}) != 0)
      std::ranges::rotate(blocks, blocks.end() - 1);
    return blocks;
  }

  /// The loops over the tiles of a block. Any one of them may be the innermost.
  Loops order_tiles() {
    std::vector<int> axes = spatial_;
    std::ranges::stable_partition(axes, [&](int axis) { return counts_[axis] == 1; });
    Options options;
    for (const int axis : axes) {
      const bool is_last = axis == axes.back();
      if (counts_[axis] > 1) add(options, is_last ? 0 : axis + 1, is_last ? 6 : 1);
    }
    const std::int64_t inmost = subject_.decide("inmost axis", 0, options) - 1;
    std::ranges::stable_partition(axes, [&](int axis) { return axis != inmost; });
    Loops loops;
    for (const int axis : axes) loops.push_back(loops_[axis]);
    if (result_.tile.vector_axis == none && inner_.empty()) {
      inner_.assign(loops_.begin() + rank_, loops_.end());
    }
    return loops;
  }

  Schedule& s_;
  const Subject& subject_;
  const Target& target_;
  const Definition definition_;
  const Indices axes_;
  const int rank_;
  const std::vector<Expr> loads_;

  Loops loops_;                          ///< By axis, the loop that is still to be placed,
  std::vector<std::int64_t> counts_;     ///< and its iterations.
  std::vector<int> spatial_, reducing_;  ///< The axes that have such a loop of their own.
  Loops slabs_, inner_;                  ///< Those around the loops over tiles, and inside them.
  bool is_fused_ = false, is_box_ = false, unrolls_rows_ = true;
  Arranged result_;
};

}  // namespace

std::int64_t Subject::decide(std::string_view kind, std::int64_t plain, Options options) const {
  return tw::decide(fmt::format("{} of {}", kind, label), plain, std::move(options));
}

Arranged arrange_loops(Schedule& s, const Subject& subject, const Target& target) {
  return LoopArranger(s, subject, target).run();
}

Arranged fill_tile(Schedule& s, const Subject& subject, const Tile& tile) {
  const Loops loops = cpu::own_loops(s, subject.stage);
  auto [order, unrolled] = arrange_terms(s, subject, tile);
  Arranged result{.homes = order, .tile = tile};
  if (!order.empty() || !unrolled.empty()) result.reducer = subject.stage;
  append(order, unrolled);
  if (tile.row_axis != none) order.push_back(loops[tile.row_axis]);
  order.push_back(loops[tile.vector_axis]);
  move_inward(s, subject.stage, order);
  if (tile.row_axis != none) s.unroll(loops[tile.row_axis]);
  unroll_vectors(s, loops[tile.vector_axis], tile);
  return result;
}

std::int64_t lanes_of(const Definition& definition, const Target& target) {
  int widest = 1;
  const auto note = [&](DType type) {
    widest = std::max(widest, is_half(type) ? 4 : size_of(type));
  };
  note(definition.value.dtype());
  visit(definition.value, [&](const Expr& node) {
    if (node->reads_memory && node.dtype() != DType::Int64) note(node.dtype());
  });
  return target.vector_bytes() / widest;
}

bool is_turned(const Expr& load, const Expr& along, const Expr& across) {
  return !load->args.empty() && uses(load->args.back(), along) && uses(load, across) &&
         !uses(load->args.back(), across);
}

std::vector<Expr> loads_in(const Definition& definition) {
  std::vector<Expr> loads;
  if (definition.body) return loads;
  visit(simplify(definition.value), [&](const Expr& node) {
    if (node->kind == Kind::Load) loads.push_back(node);
  });
  return loads;
}

}  // namespace tw::searched
