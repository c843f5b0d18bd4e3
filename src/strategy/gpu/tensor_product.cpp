// A matrix product or a convolution on tensor cores.
#include <algorithm>
#include <cmath>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "ops/lists.h"
#include "schedule/decisions.h"
#include "strategy/estimate.h"
#include "strategy/gpu/few_rows.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/product.h"
#include "strategy/gpu/tensor_cores.h"
#include "strategy/implement.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

/// With less, most of each instruction would work on padding.
constexpr std::int64_t min_columns = 8, min_depth = 8;

/// Shorter rows of a slab would split the sectors of global memory.
constexpr std::int64_t slab_bytes = 64;

/// Each load of a thread keeps an address in its registers, and perhaps what it has loaded.
constexpr std::int64_t max_copies = 16;
constexpr std::int64_t max_parts = 16;

/// Blocks that run together cover a band of so many tiles, and share their operands in the cache.
constexpr std::int64_t band_tiles = 8;

// Of one multiprocessor, and in its cycles.
constexpr double multiply_adds_per_cycle = 64, shared_bytes_per_cycle = 128,
                 global_bytes_per_cycle = 32;
constexpr double slab_cycles = 40, block_cycles = 1000, launch_cycles = 4000;

struct WarpTile {
  std::int64_t warps_down, warps_across;
  std::int64_t rows, columns;  ///< Of one warp's sums.
  std::int64_t parts;  ///< Of the depth. If there are several, a second launch adds them up.
  std::int64_t depth = 0, buffers = 0;  ///< Of the slabs.

  std::int64_t warps() const { return warps_down * warps_across; }
  std::int64_t threads() const { return warps() * warp_threads; }
  std::int64_t height() const { return warps_down * rows; }
  std::int64_t width() const { return warps_across * columns; }
};

class TileChooser {
 public:
  TileChooser(const Gpu& gpu, const Multiplier& multiplier, const Product& p, const Factor& data,
              const Factor& weights)
      : gpu_(gpu), multiplier_(multiplier), p_(p), data_(data), weights_(weights) {}

  WarpTile choose() const {
    std::vector<WarpTile> tiles = all_tiles();
    const auto fastest = [&] {
      return std::ranges::min(tiles, {}, [&](const WarpTile& tile) { return estimate_time(tile); });
    };
    for (const auto& [name, field] : {std::pair{"warp rows", &WarpTile::rows},
                                      {"warp columns", &WarpTile::columns},
                                      {"warps down", &WarpTile::warps_down},
                                      {"warps across", &WarpTile::warps_across},
                                      {"parts of the depth", &WarpTile::parts}}) {
      std::vector<std::int64_t> options(tiles.size());
      std::ranges::transform(tiles, options.begin(), field);
      const std::int64_t chosen = decide(name, fastest().*field, options);
      std::erase_if(tiles,
                    [&, field = field](const WarpTile& tile) { return tile.*field != chosen; });
    }
    return with_slabs(tiles[0]);
  }

 private:
  std::vector<WarpTile> all_tiles() const {
    // Memory for the parts must not grow with an open size.
    const bool is_fixed =
        as_integers(Shape{p_.batches, p_.rows, p_.columns, p_.steps()}).has_value();
    const std::int64_t most_parts = is_fixed ? std::min(max_parts, steps_ / (4 * depth_)) : 1;
    std::vector<WarpTile> tiles;
    for (const auto& [down, across] : {std::pair{2, 2}, {4, 1}, {1, 4}, {2, 4}, {4, 2}}) {
      for (const std::int64_t rows : {16, 32, 64}) {
        for (const std::int64_t columns : {8, 16, 32, 64}) {
          for (std::int64_t parts = 1; parts <= std::max<std::int64_t>(most_parts, 1); parts *= 2)
            tiles.push_back({down, across, rows, columns, parts, depth_});
        }
      }
    }
    std::erase_if(tiles, [&](const WarpTile& tile) { return !fits(tile); });
    return tiles;
  }

  /// The sums take a quarter of a thread's registers, or half where it keeps little else.
  bool fits(const WarpTile& tile) const {
    const bool is_plain =
        data_.is_copied && weights_.is_copied && p_.depth.size() == 1 && multiplier_.k * size_ > 16;
    const auto copies = [&](const Factor& factor, std::int64_t lines) {
      return lines * tile.depth / (factor.lanes * tile.threads());
    };
    return tile.rows * tile.columns / gpu_.warp * 4 <= gpu_.register_bytes / (is_plain ? 2 : 4) &&
           std::max(copies(data_, tile.height()), copies(weights_, tile.width())) <= max_copies &&
           tile.width() >= 2 * min_columns && 2 * slab(tile) <= room(tile);
  }

  std::int64_t slab(const WarpTile& tile) const {
    return (tile.height() + tile.width()) * tile.depth * size_;
  }

  /// A multiprocessor should have eight warps, of one block or of two.
  std::int64_t room(const WarpTile& tile) const { return gpu_.shared_bytes * tile.warps() / 8; }

  /// Deeper slabs have fewer barriers, and more buffers hide a longer wait.
  WarpTile with_slabs(WarpTile tile) const {
    WarpTile deeper = tile;
    deeper.depth *= 2;
    if (fits(deeper) && 3 * slab(deeper) <= room(tile) &&
        decide("deep slabs", steps_ % (deeper.depth * tile.parts) == 0 &&
                                 steps_ >= 4 * deeper.depth * tile.parts)) {
      tile = deeper;
    }
    const std::int64_t slabs = ceil_div(steps_, tile.depth * tile.parts);
    const std::int64_t most = std::min<std::int64_t>(room(tile) / slab(tile), 4);
    tile.buffers = decide_between("buffers", std::min(most, slabs + 1), 2, most);
    return tile;
  }

  /// The units of a multiprocessor work at once, but not perfectly.
  double estimate_time(const WarpTile& tile) const {
    const auto real = [](std::int64_t number) { return static_cast<double>(number); };
    const double copied = real((tile.height() + tile.width()) * size_);
    const double read = real(tile.warps() * (tile.rows + tile.columns) * size_);
    const double area = real(tile.height() * tile.width());
    const double products = area / (multiply_adds_per_cycle * multiplier_.rate);
    const double shared = (copied + read) / shared_bytes_per_cycle;
    const double global = copied / global_bytes_per_cycle;
    const double step = std::max({products, shared, global}) + (products + shared + global) / 4;
    const double slabs = real(ceil_div(steps_, tile.depth * tile.parts));
    const double stores = 4 * area / global_bytes_per_cycle * (tile.parts > 1 ? 2 : 1);
    const double blocks = real(typical(p_.batches)) * real(tile.parts) *
                          real(ceil_div(rows_, tile.height())) *
                          real(ceil_div(typical(p_.columns), tile.width()));
    return std::ceil(blocks / real(gpu_.multiprocessors)) *
               (slabs * (step * real(tile.depth) + slab_cycles) + stores) +
           block_cycles + (tile.parts > 1 ? launch_cycles : 0);
  }

  const Gpu& gpu_;
  const Multiplier& multiplier_;
  const Product& p_;
  const Factor &data_, &weights_;
  std::int64_t size_ = size_of(multiplier_.data), depth_ = slab_bytes / size_;
  std::int64_t steps_ = typical(p_.steps()), rows_ = typical(p_.rows);
};

/// The anchor's operands as factors, and what turns their sums into its result.
class Operands {
 public:
  Operands(Draft& draft, const Product& p, const Multiplier& multiplier)
      : draft_(draft), p_(p), multiplier_(multiplier), encoded_(draft.encoded(weights_)) {
    if (!encoded_ || encoded_->planes.size() != 2) return;
    const Indices i = te::axes_of({p.batches, p.columns, p.steps()});
    scales_sums_ = encoded_->encoding->fields[0].type == multiplier.weights &&
                   !uses(simplify(plane(1, i[0], i[1], i[2])), i[2]);
  }

  /// The padding of a convolution holds the zero point, which comes off the sums.
  Factor data(bool runs_deep) const {
    std::optional<Convolution> conv;
    if (!is_matmul()) conv.emplace(draft_.graph(), draft_.anchor());
    const auto element = [this, conv](const Expr& batch, const Expr& row, const Expr& k) {
      const Indices at = p_.left_at(batch, row, unflatten_index(k, p_.depth));
      const Expr value = as_operand(multiplier_.data, draft_.read(draft_.anchor().inputs[0], at));
      return conv && conv->reads_padding() ? select(conv->is_inside(at), value, zero_point(row))
                                           : value;
    };
    return {element, p_.batches, p_.rows, p_.steps(), runs_deep};
  }

  /// Known weights are packed with their depth last, padded to these sizes. Unless they are
  /// encoded, they are rounded then.
  Factor weights(const Expr& columns, const Expr& depth) const {
    const DType type = multiplier_.weights;
    if (lies_in_words()) {
      const auto element = [type, known = KnownWeights(draft_, p_, depth, columns)](
                               const Expr& batch, const Expr& column, const Expr& k) {
        return cast(type, known(batch, k, column));
      };
      return {element, p_.batches, columns, depth, false, true};
    }
    if (!draft_.is_foldable(weights_) || (encoded_ && encoded_->encoding->fields[0].bits < 8)) {
      const auto element = [this, type](const Expr& batch, const Expr& column, const Expr& k) {
        return as_operand(type, draft_.read(weights_, locate(batch, column, k)));
      };
      return {element, p_.batches, p_.columns, p_.steps(),
              !is_matmul() || operand_of(draft_, weights_, {}).by_columns};
    }
    const Tensor packed = pack(columns, depth);
    if (!encoded_ || scales_sums_) return {packed, p_.batches, columns, depth, true, true};
    const auto element = [this, packed, type](const Expr& batch, const Expr& column,
                                              const Expr& k) {
      Exprs entries{packed(batch, column, k)};
      for (std::size_t i = 1; i < encoded_->planes.size(); ++i)
        entries.push_back(plane(i, batch, column, k));
      return as_operand(type, encoded_->weight(entries));
    };
    return {element, p_.batches, p_.columns, p_.steps(), true};
  }

  /// The same weights, for the variants that a few rows take.
  KnownWeights for_few_rows(const Expr& columns, const Expr& depth) const {
    if (lies_in_words()) return {draft_, p_, depth, columns};
    const auto weight = [element = weights(columns, depth).element](
                            const Expr& batch, const Expr& k, const Expr& column) {
      return cast(DType::Float32, element(batch, column, k));
    };
    return {weight, slab_bytes / 2 / size_of(multiplier_.weights)};
  }

  /// The element `i` of the anchor's result, from its sum.
  Expr result(const Indices& i, const Expr& sum) {
    if (scales_sums_) return sum * cast(sum.dtype(), plane(1, i[0], i[2], 0));
    if (is_constant(zero_point(i[1]), 0)) return sum;
    totals_ = draft_.packed(weights_, [&](const Tensor& source) {
      const auto total = [&](const Indices& at) {
        const Expr k = te::reduce_axis(p_.steps());
        return te::sum(cast(sum.dtype(), source(locate(at[0], at[1], k))), {k});
      };
      return te::compute({p_.batches, p_.columns}, total, "totals");
    });
    return sum - cast(sum.dtype(), zero_point(i[1])) * totals_(i[0], i[2]);
  }

  /// Weights that arrive at run time are added up by a launch of their own.
  void schedule(Schedule& s) const {
    if (!totals_.defined() || te::is_input(totals_)) return;
    const std::vector<Loop> loops = s.get_loops(totals_);
    spread_over_grid(s, {loops[0], loops[1]}, draft_.target().gpu.warp);
  }

 private:
  bool is_matmul() const { return draft_.anchor().op->name.ends_with("matmul"); }

  /// Whether they are packed as `KnownWeights`. Only halves are read well across their depth.
  bool lies_in_words() const {
    return encoded_ && !scales_sums_ && KnownWeights::suit(draft_) &&
           (is_half(multiplier_.weights) || encoded_->encoding->fields[0].bits < 8);
  }

  Indices locate(const Expr& batch, const Expr& column, const Expr& k) const {
    return p_.weight_at(batch, unflatten_index(k, p_.depth), column);
  }

  Expr plane(std::size_t index, const Expr& batch, const Expr& column, const Expr& k) const {
    return draft_.read_plane(*encoded_, index, locate(batch, column, k));
  }

  Expr zero_point(const Expr& row) const {
    const std::vector<ValueId>& inputs = draft_.anchor().inputs;
    if (inputs.size() < 3) return constant(multiplier_.data, 0.0);
    return draft_.read(inputs[2], Indices(draft_.graph()[inputs[2]].rank(), p_.zero_point_at(row)));
  }

  Tensor pack(const Expr& columns, const Expr& depth) const {
    const auto arrange = [&](const Tensor& source) {
      const auto element = [&](const Indices& i) {
        const Expr weight = source(locate(i[0], i[1], i[2]));
        return select((i[1] < p_.columns) & (i[2] < p_.steps()),
                      encoded_ ? weight : cast(multiplier_.weights, weight), 0);
      };
      return te::compute({p_.batches, columns, depth}, element, "weights");
    };
    const Unpack unpack = [](const Tensor& packed, const Indices& at) {
      return packed(0, at[1], at[0]);
    };
    const Value& value = draft_.graph()[weights_];
    const bool is_exact = encoded_ || value.dtype == multiplier_.weights;
    return draft_.packed(encoded_ ? encoded_->planes[0].value : weights_, arrange,
                         is_exact && value.rank() == 2 ? unpack : nullptr);
  }

  Draft& draft_;
  const Product& p_;
  const Multiplier& multiplier_;
  ValueId weights_ = draft_.anchor().inputs[1];
  std::optional<Encoded> encoded_;
  bool scales_sums_ = false;  ///< Whether the levels are multiplied as they are stored.
  Tensor totals_;             ///< Of each column of weights, where the data has a zero point.
};

/// Gives each tile of a stage a block, and spreads it over the block's warps.
Loop spread_warp_tiles(Schedule& s, const Tensor& stage, const WarpTile& tile,
                       const Multiplier& multiplier) {
  std::vector<Loop> loops = s.get_loops(stage);
  const auto [down, across, row, column] =
      s.tile(loops.end()[-2], loops.back(), tile.height(), tile.width());
  loops.end()[-2] = down;
  loops.back() = across;
  if (can_prove((stage.shape().end()[-2] % (band_tiles * tile.height()) == 0) &
                (stage.shape().back() > band_tiles * tile.width()))) {
    const auto [band, in_band] = s.split(down, band_tiles);
    s.reorder({across, in_band});
    loops.end()[-2] = band;
    loops.push_back(in_band);
  }
  const Loop block = s.fuse(loops);
  s.bind(block, GpuAxis::BlockX);
  give_to_warps(s, row, column, tile.rows, tile.columns, multiplier);
  return block;
}

/// The sums of each part of the depth, padded to whole tiles.
class Sums {
 public:
  Sums(const Product& p, const WarpTile& tile, const Multiplier& multiplier, const Factor& data,
       const Operands& operands)
      : tile_(tile),
        multiplier_(multiplier),
        rows_(rounded_up(p.rows, tile.height())),
        columns_(rounded_up(p.columns, tile.width())),
        depth_(rounded_up(p.steps(), tile.depth * tile.parts)),
        data_(data, rows_, depth_, "left"),
        weights_(operands.weights(columns_, depth_), columns_, depth_, "right") {
    const auto sum = [&](const Indices& i) {
      const Expr step = te::reduce_axis(simplify(depth_ / tile.parts));
      const Expr k = i[0] * step->extent + step;
      return te::sum(data_(i[1], i[2], k, multiplier.sum) * weights_(i[1], i[3], k, multiplier.sum),
                     {step});
    };
    stage = te::compute({tile.parts, p.batches, rows_, columns_}, sum, "sums");
  }

  /// `reader` takes each sum once, while it is in its register.
  void schedule(Schedule& s, const Tensor& reader) const {
    const Loop block = spread_warp_tiles(s, reader, tile_, multiplier_);
    const std::vector<Loop> loops = s.get_loops(stage);
    s.compute_at(stage, block);
    const auto [slab, step] = s.split(loops[4], tile_.depth);
    s.reorder({slab, loops[2], loops[3], step});
    give_to_warps(s, loops[2], loops[3], tile_.rows, tile_.columns, multiplier_);
    data_.schedule(s, slab, tile_.threads(), tile_.height(), tile_.depth);
    weights_.schedule(s, slab, tile_.threads(), tile_.width(), tile_.depth);
    s.pipeline(slab, static_cast<int>(tile_.buffers));
  }

  Tensor stage;

 private:
  WarpTile tile_;
  const Multiplier& multiplier_;
  Expr rows_, columns_, depth_;
  TensorSlab data_, weights_;
};

bool is_large_enough(const Product& p) {
  return fills_tiles(p) && typical(p.columns) >= min_columns && typical(p.steps()) >= min_depth;
}

}  // namespace

bool suits_tensor_cores(const Graph& graph, const Node& node) {
  if (!is_contraction(node)) return false;
  if (node.op->name.ends_with("matmul")) return is_large_enough(matmul_product(graph, node));
  const Convolution conv(graph, node);
  return !conv.is_depthwise() && is_large_enough(conv.as_product());
}

std::optional<ScheduledKernel> tensor_product(Draft& draft, const Product& p, bool data_runs_deep,
                                              const std::string& implementation) {
  const Multiplier* multiplier = tensor_multiplier(draft);
  if (multiplier == nullptr || !is_large_enough(p)) return {};
  Operands operands(draft, p, *multiplier);
  const Factor data = operands.data(data_runs_deep);
  // The weights are packed anew once the tile is known, and this first packing is never read.
  const Factor weights = operands.weights(p.columns, rounded_up(p.steps(), slab_bytes));
  const WarpTile tile = TileChooser(draft.target().gpu, *multiplier, p, data, weights).choose();
  const Sums sums(p, tile, *multiplier, data, operands);

  const bool is_whole = tile.parts == 1;
  const Tensor parts = is_whole ? sums.stage : te::compute(sums.stage.shape(), sums.stage, "parts");
  const Indices i =
      te::axes_of(is_whole ? part(parts.shape(), 1) : Shape{p.batches, p.rows, p.columns});
  Expr sum = parts(0, i[0], i[1], i[2]);
  for (std::int64_t next = 1; next < tile.parts; ++next) sum = sum + parts(next, i[0], i[1], i[2]);
  FewRows few;
  if (!as_integer(p.rows) && KnownWeights::suit(draft)) {
    const Shape domain = part(parts.shape(), 1);
    few = {draft, p, operands.for_few_rows(domain[2], rounded_up(p.steps(), tile.depth)), domain};
  }
  const Tensor output =
      with_epilogue(draft, i, {p.result_at(i[0], i[1], i[2]), operands.result(i, few.sum(i, sum))},
                    few.is_needed(i) & (i[1] < p.rows) & is_below(i[2], p.columns, 2));

  Schedule s = draft.begin({output});
  few.specialize(s, output);
  sums.schedule(s, is_whole ? output : parts);
  operands.schedule(s);
  if (!is_whole) {
    std::vector<Loop> loops = s.get_loops(output);
    const auto [vector, lane] = s.split(loops.back(), lanes_in(p.columns));
    s.vectorize(lane);
    loops.back() = vector;
    spread_over_grid(s, loops, block_threads / 2);
  }
  return draft.finish(std::move(s), named_for(implementation, *multiplier), p.flops());
}

}  // namespace tw::gpu
