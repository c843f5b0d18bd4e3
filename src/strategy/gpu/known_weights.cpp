#include "strategy/gpu/known_weights.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "strategy/gpu/loops.h"
#include "strategy/stored_weights.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

/// A thread has so many loads of levels under way, but no more than a usual block of weights.
constexpr std::int64_t loads_in_flight = 8;
constexpr std::int64_t max_chunk = 32;

/// How the entries of one plane are packed.
struct Packing {
  Field field;       ///< With the type of the elements that hold the entries.
  DType type;        ///< Of an entry.
  std::int64_t run;  ///< The depth that shares an entry, or 0 for all of it.

  bool holds_halves() const { return is_half(type) && field.type != type; }

  Expr read(const Tensor& packed, const Expr& matrix, const Expr& k, const Expr& column) const {
    const Expr entry = run == 0 ? Expr(0) : k / run;
    const int count = entries_per_element(field);
    const Expr bits = unpack_entry(field, packed(matrix, entry / count, column), entry % count);
    return holds_halves() ? bitcast(type, cast(DType::UInt16, bits)) : bits;
  }
};

Field in_words(const Field& field) {
  if (field.bits >= 32) return field;
  return {is_signed(field.type) ? DType::Int32 : DType::UInt32, field.bits};
}

/// `shape` is that of the weights with their padding.
Tensor pack(Draft& draft, const Product& p, const Plane& plane, const Packing& packing,
            Shape shape) {
  const int count = entries_per_element(packing.field);
  shape[1] = packing.run == 0 ? Expr(1) : ceil_div(shape[1], packing.run * count);
  const auto lay_out = [&](const Tensor& source) {
    const auto element = [&](const Indices& i) {
      return pack_entries(packing.field, [&](int place) {
        const Expr k = (i[1] * count + place) * packing.run;
        const Indices at = simplify(plane.entry_of(draft.graph(), p.weight_at(i[0], {k}, i[2])));
        const Expr entry = packing.holds_halves() ? bitcast(DType::UInt16, source(at)) : source(at);
        return select(simplify((k < p.depth[0]) & (i[2] < p.columns)), entry, 0);
      });
    };
    return te::compute(shape, element, "weights");
  };
  const Unpack unpack = [packing, blocks = plane.blocks](const Tensor& packed, const Indices& at) {
    return packing.read(packed, 0, at[0] * blocks[0], at[1] * blocks[1]);
  };
  return draft.packed(plane.value, lay_out, plane.blocks.size() == 2 ? unpack : nullptr);
}

/// `level - zero` for small integers. Conversions are slower than memory on many GPUs, but a level
/// that is added to the bits of this float is added to its value.
Expr centered(const Expr& level, const Expr& zero) {
  static constexpr float shifter = 0x1.8p23F;
  const auto shifted = [](const Expr& x) {
    return bitcast(DType::Float32, x + std::bit_cast<std::int32_t>(shifter));
  };
  return shifted(level) - shifted(zero);
}

}  // namespace

Shape packed_shape(const Draft& draft, Shape own) {
  if (!draft.shares_weights()) return own;
  for (Expr& size : std::span(own).last(2)) {
    const auto power = std::bit_ceil<std::uint64_t>(as_integer(simplify(size)).value());
    size = rounded_up(size, std::min<std::int64_t>(common_padding, power));
  }
  return own;
}

bool KnownWeights::suit(const Draft& draft) {
  if (!draft.anchor().is("matmul")) return false;
  const ValueId weights = stored_weights(draft);
  return draft.is_foldable(weights) && draft.graph()[weights].dtype == DType::Float32 &&
         as_integer(product(draft.graph()[weights].shape)) > 0;
}

KnownWeights::KnownWeights(Draft& draft, const Product& p, const Expr& padded_depth,
                           const Expr& columns)
    : encoded_(draft.encoded(stored_weights(draft))) {
  const Graph& graph = draft.graph();
  const ValueId weights = stored_weights(draft);
  const Product stored = as_stored(draft, p);
  const std::int64_t depth = as_integer(p.depth[0]).value();
  const Field plain{DType::Float32, 32};
  const std::int64_t per_word = 32 / (encoded_ ? encoded_->encoding->fields[0] : plain).bits;
  run = chunk =
      std::min<std::int64_t>({loads_in_flight * per_word, max_chunk,
                              static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(depth))});
  const Shape shape =
      packed_shape(draft, {stored.batches, rounded_up(padded_depth, chunk), columns});

  const std::vector<Plane> planes =
      encoded_ ? encoded_->planes : std::vector<Plane>{{weights, Ints(graph[weights].rank(), 1)}};
  for (std::size_t index = 0; index < planes.size(); ++index) {
    const Field field = encoded_ ? encoded_->field(graph, index) : plain;
    const bool is_level = index < (encoded_ ? encoded_->encoding->level_fields : 1);
    const Indices i = te::axes_of({stored.batches, depth, p.columns});
    const std::int64_t shared =
        run_length(planes[index].entry_of(graph, stored.weight_at(i[0], {i[1]}, i[2])), i[1]);
    if (!is_level && shared < depth) run = std::gcd(run, shared);

    // A plane whose blocks run across the columns would grow, so it is read where it lies.
    const Expr entries = product(graph[planes[index].value].shape);
    if (!is_level &&
        can_prove(stored.batches * ceil_div(depth, shared) * p.columns > 2 * entries)) {
      planes_.emplace_back([&draft, stored, index, all = encoded_.value()](
                               const Expr& matrix, const Expr& k, const Expr& column) {
        return draft.read_plane(all, index,
                                stored.weight_at(matrix, {min(k, stored.depth[0] - 1)},
                                                 min(column, stored.columns - 1)));
      });
      continue;
    }
    const Packing packing{is_level ? in_words(field) : field, field.type,
                          is_level         ? 1
                          : shared < depth ? shared
                                           : 0};
    planes_.emplace_back(std::bind_front(&Packing::read, packing,
                                         pack(draft, stored, planes[index], packing, shape)));
  }
}

Affine KnownWeights::parts(const Expr& matrix, const Expr& k, const Expr& column) const {
  Exprs entries;
  for (const Entry& plane : planes_) entries.push_back(plane(matrix, k, column));
  if (!encoded_) return {entries[0]};
  const auto [level, zero, step, offset] = encoded_->parts(entries);
  return {is_float(level.dtype()) ? level : centered(level, zero), 0, step, offset};
}

Expr KnownWeights::operator()(const Expr& matrix, const Expr& k, const Expr& column) const {
  const auto [level, zero, step, offset] = parts(matrix, k, column);
  return is_constant(offset, 0) ? level * step : level * step + offset;
}

}  // namespace tw::gpu
