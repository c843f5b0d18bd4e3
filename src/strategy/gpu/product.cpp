#include "strategy/gpu/product.h"

#include "ops/family.h"
#include "strategy/gpu/few_rows.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/tensor_cores.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

/// Constant weights are stored as the tiles read them.
Operand weights_of(Draft& draft, const Product& p, const Tile& tile) {
  const ValueId weights = draft.anchor().inputs[1];
  const auto locate = [&p](const Expr& batch, const Expr& k, const Expr& column) {
    return p.weight_at(batch, unflatten_index(k, p.depth), column);
  };
  const std::optional<Encoded> encoded = draft.encoded(weights);
  if (!draft.is_foldable(weights) || (encoded && encoded->encoding->fields[0].bits < 8)) {
    const Operand operand = operand_of(draft, weights, locate);
    // A convolution's depth runs along the last axes of its weights.
    return draft.anchor().op->name.ends_with("matmul") ? operand : Operand{operand.element, true};
  }
  const auto pack = [&](const Tensor& source) {
    const auto element = [&](const Indices& i) {
      const Indices at = locate(i[0], i[1], i[2]);
      return select((i[1] < p.steps()) & (i[2] < p.columns), source(at), 0);
    };
    return te::compute(packed_shape(draft, {p.batches, rounded_up(p.steps(), tile.depth),
                                            rounded_up(p.columns, tile.width())}),
                       element, "weights");
  };
  const Unpack unpack = [](const Tensor& packed, const Indices& at) {
    return packed(0, at[0], at[1]);
  };
  const Tensor packed = draft.packed(encoded ? encoded->planes[0].value : weights, pack,
                                     draft.graph()[weights].rank() == 2 ? unpack : nullptr);
  const auto element = [=, &draft](const Expr& batch, const Expr& k, const Expr& column) {
    Exprs entries{packed(batch, k, column)};
    for (std::size_t i = 1; encoded && i < encoded->planes.size(); ++i)
      entries.push_back(draft.read_plane(*encoded, i, locate(batch, k, column)));
    return encoded ? encoded->weight(entries) : entries[0];
  };
  return {element, false, encoded ? lanes_in(p.columns) : vector_lanes, !encoded};
}

}  // namespace

DType sum_type(const Draft& draft) {
  return compute_type(draft.graph()[draft.anchor().outputs[0]].dtype);
}

Expr read_data(Draft& draft, const Indices& at, const Expr& position) {
  const std::vector<ValueId>& operands = draft.anchor().inputs;
  const Expr value = cast(sum_type(draft), draft.read(operands[0], at));
  if (operands.size() < 3) return value;
  const Indices which(draft.graph()[operands[2]].rank(), position);
  return value - cast(value.dtype(), draft.read(operands[2], which));
}

std::optional<ScheduledKernel> tiled_product(Draft& draft, const Product& p, const Operand& left,
                                             std::string implementation) {
  if (!fills_tiles(p) && !(draft.shares_weights() && fills_tiles({1, vector_lanes, p.columns})))
    return {};
  if (auto kernel = tensor_product(draft, p, !left.by_columns, implementation)) return kernel;
  const Tile tile = best_tile(draft.target().gpu, p, sum_type(draft));
  std::optional<KnownWeights> known;
  if (KnownWeights::suit(draft))
    known.emplace(draft, p, rounded_up(p.steps(), tile.depth), rounded_up(p.columns, tile.width()));
  const TiledProduct product(
      p, tile, sum_type(draft), left,
      known ? Operand{*known, false, vector_lanes, true} : weights_of(draft, p, tile));
  const Indices i = te::axes_of(product.sums().shape());
  const FewRows few = known ? FewRows(draft, p, *known, product.sums().shape()) : FewRows();
  const Tensor output =
      draft.with_epilogue(i, {p.result_at(i[0], i[1], i[2]), few.sum(i, product.sums()(i))},
                          few.is_needed(i) & (i[1] < p.rows) & is_below(i[2], p.columns));

  Schedule s = draft.begin({output});
  few.specialize(s, output);
  const auto [block, row, column] = spread_tiles(s, output, tile.height(), tile.width());
  product.schedule(s, block, row, column);
  return draft.finish(std::move(s), std::move(implementation), p.flops());
}

std::optional<ScheduledKernel> matmul(Draft& draft) {
  const Product p = matmul_product(draft.graph(), draft.anchor());
  Operand data = operand_of(draft, draft.anchor().inputs[0], {});
  data.element = [&](const Expr& batch, const Expr& row, const Expr& k) {
    const Indices at = p.left_at(batch, row, {k});
    return read_data(draft, at, at.end()[-2]);
  };
  return tiled_product(draft, p, data, "matmul");
}

}  // namespace tw::gpu
