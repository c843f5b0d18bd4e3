// A matrix product or a convolution on tensor cores.
#include <algorithm>

#include "ir/simplify.h"
#include "ops/lists.h"
#include "strategy/estimate.h"
#include "strategy/gpu/few_rows.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/product.h"
#include "strategy/gpu/tensor_cores.h"
#include "strategy/gpu/warp_tile.h"
#include "strategy/implement.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

/// With less, most of each instruction would work on padding.
constexpr std::int64_t min_columns = 8, min_depth = 8;

/// Blocks that run together cover a band of so many tiles, and share their operands in the cache.
constexpr std::int64_t band_tiles = 8;

/// Open rows get a tile for a short text or one image, and another for this many.
constexpr std::int64_t few_rows = 128, many_rows = 16384;

/// The anchor's operands as factors, and what turns their sums into its result.
class Operands {
 public:
  Operands(Draft& draft, const Product& p, const Multiplier& multiplier)
      : draft_(draft), p_(p), multiplier_(multiplier), encoded_(draft.encoded(weights_)) {
    if (!encoded_ || encoded_->planes.size() != 2 || shares_words()) return;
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

  /// Known weights are packed with their depth last, padded to these sizes. They are rounded then,
  /// unless they are encoded or a gather reads them too.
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
    if (!encoded_ || scales_sums_) {
      const auto element = [packed, type](const Expr& batch, const Expr& column, const Expr& k) {
        return as_operand(type, packed(batch, column, k));
      };
      return {element, p_.batches, columns, depth, true, true};
    }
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

  /// Another product may have too few rows for tensor cores.
  bool shares_words() const { return draft_.shares_weights() && KnownWeights::suit(draft_); }

  /// Whether they are packed as `KnownWeights`. Only halves are read well across their depth.
  bool lies_in_words() const {
    if (shares_words()) return true;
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
    const Value& value = draft_.graph()[weights_];
    const bool is_exact =
        encoded_ || value.dtype == multiplier_.weights || draft_.is_table(weights_);
    const auto arrange = [&](const Tensor& source) {
      const auto element = [&](const Indices& i) {
        const Expr weight = source(locate(i[0], i[1], i[2]));
        return select((i[1] < p_.columns) & (i[2] < p_.steps()),
                      is_exact ? weight : cast(multiplier_.weights, weight), 0);
      };
      return te::compute(packed_shape(draft_, {p_.batches, columns, depth}), element, "weights");
    };
    const Unpack unpack = [](const Tensor& packed, const Indices& at) {
      return packed(0, at[1], at[0]);
    };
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
  Sums(const Shape& domain, const Expr& steps, const WarpTile& tile, const Multiplier& multiplier,
       const Factor& data, const Factor& weights)
      : tile_(tile),
        multiplier_(multiplier),
        depth_(rounded_up(steps, tile.depth * tile.parts)),
        data_(data, domain[1], depth_, "left"),
        weights_(weights, domain[2], depth_, "right") {
    const auto sum = [&](const Indices& i) {
      const Expr step = te::reduce_axis(simplify(depth_ / tile.parts));
      const Expr k = i[0] * step->extent + step;
      return te::sum(data_(i[1], i[2], k, multiplier.sum) * weights_(i[1], i[3], k, multiplier.sum),
                     {step});
    };
    stage = te::compute(joined({tile.parts}, domain), sum, "sums");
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
  Expr depth_;
  TensorSlab data_, weights_;
};

bool is_large_enough(const Graph& graph, const Node& node, Product p) {
  // However small its image, a convolution packs its filters as their other users do.
  if (!node.op->name.ends_with("matmul") && graph[node.inputs[1]].users.size() > 1)
    p.rows = few_rows;
  return fills_tiles(p) && typical(p.columns) >= min_columns && typical(p.steps()) >= min_depth;
}

/// One tile, or a small and a large one where the rows or the batches are open.
std::vector<WarpTile> choose_tiles(const Draft& draft, const Multiplier& multiplier,
                                   const Product& p, const Factor& data, const Factor& weights) {
  const auto best = [&](const Expr& batches, const Expr& rows) {
    // Memory for the parts of the depth must not grow with an open size.
    const bool is_fixed = as_integers(Shape{p.batches, p.rows, p.columns, p.steps()}).has_value();
    return best_warp_tile(draft.target().gpu, multiplier, {batches, rows, p.columns, p.depth}, data,
                          weights,
                          draft.shares_weights() ? TileLimits{.width = common_padding}
                                                 : TileLimits{.may_divide = is_fixed});
  };
  if (as_integers(Shape{p.batches, p.rows})) return {best(p.batches, p.rows)};
  const bool is_open = !as_integer(p.rows);
  const WarpTile small =
      best(smallest(p.batches), is_open ? std::max(smallest(p.rows), few_rows) : p.rows);
  const WarpTile large = best(p.batches, is_open ? std::max(typical(p.rows), many_rows) : p.rows);
  const bool differs = large.height() * large.width() > 2 * small.height() * small.width();
  return differs ? std::vector{small, large} : std::vector{small};
}

/// The second launch of a divided depth.
void add_parts(Schedule& s, const Tensor& output) {
  std::vector<Loop> loops = s.get_loops(output);
  const auto [vector, lane] = s.split(loops.back(), lanes_in(output.shape().back()));
  s.vectorize(lane);
  loops.back() = vector;
  spread_over_grid(s, loops, block_threads / 2);
}

}  // namespace

bool product_suits_tensor_cores(const Graph& graph, const Node& node) {
  if (!is_contraction(node)) return false;
  if (node.op->name.ends_with("matmul"))
    return is_large_enough(graph, node, matmul_product(graph, node));
  const Convolution conv(graph, node);
  return !conv.is_depthwise() && is_large_enough(graph, node, conv.as_product());
}

std::optional<ScheduledKernel> tensor_product(Draft& draft, const Product& p, bool data_runs_deep,
                                              const std::string& implementation) {
  const Multiplier* multiplier = tensor_multiplier(draft);
  if (multiplier == nullptr || !is_large_enough(draft.graph(), draft.anchor(), p)) return {};
  Operands operands(draft, p, *multiplier);
  const Factor data = operands.data(data_runs_deep);
  const Gpu& gpu = draft.target().gpu;
  // The weights are packed anew once the tiles are known, and this first packing is never read.
  const std::vector<WarpTile> tiles = choose_tiles(
      draft, *multiplier, p, data, operands.weights(p.columns, rounded_up(p.steps(), slab_bytes)));
  const WarpTile &small = tiles.front(), &large = tiles.back();
  const Shape domain{p.batches, rounded_up(p.rows, std::max(small.height(), large.height())),
                     rounded_up(p.columns, std::max(small.width(), large.width()))};
  const Expr depth = rounded_up(p.steps(), std::max(small.depth, large.depth) * small.parts);
  const Factor weights = operands.weights(domain[2], depth);
  const Sums sums(domain, p.steps(), small, *multiplier, data, weights);

  const bool is_whole = small.parts == 1;
  const Tensor parts = is_whole ? sums.stage : te::compute(sums.stage.shape(), sums.stage, "parts");
  const Indices i = te::axes_of(is_whole ? domain : Shape{p.batches, p.rows, p.columns});
  Expr sum = parts(0, i[0], i[1], i[2]);
  for (std::int64_t next = 1; next < small.parts; ++next) sum = sum + parts(next, i[0], i[1], i[2]);
  Expr is_needed = (i[1] < p.rows) & is_below(i[2], p.columns, 2);

  // The large tile runs where it gives each multiprocessor a block. Blocks of padding end at once.
  const Expr is_large =
      simplify(p.batches * ceil_div(p.rows, large.height()) * ceil_div(p.columns, large.width()) >=
               gpu.multiprocessors);
  std::optional<Sums> large_sums;
  if (tiles.size() > 1) {
    large_sums.emplace(domain, p.steps(), large, *multiplier, data, weights);
    sum = select(is_large, large_sums->stage(0, i[0], i[1], i[2]), sum);
    is_needed = is_needed & select(is_large, true,
                                   (i[1] / small.height() * small.height() < p.rows) &
                                       (i[2] / small.width() * small.width() < p.columns));
  }
  FewRows few;
  if (!as_integer(p.rows) && KnownWeights::suit(draft))
    few = {draft, p, operands.for_few_rows(domain[2], depth), domain};
  const Tensor output =
      draft.with_epilogue(i, {p.result_at(i[0], i[1], i[2]), operands.result(i, few.sum(i, sum))},
                          few.is_needed(i) & is_needed);

  Schedule s = draft.begin({output});
  operands.schedule(s);
  Schedule other = s;
  few.specialize(s, output);
  if (large_sums) {
    large_sums->schedule(other, output);
    s.specialize(is_large, other);
  }
  sums.schedule(s, is_whole ? output : parts);
  if (!is_whole) add_parts(s, output);
  return draft.finish(std::move(s), named_for(implementation, *multiplier), p.flops());
}

}  // namespace tw::gpu
