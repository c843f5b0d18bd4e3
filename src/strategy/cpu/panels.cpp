#include "strategy/cpu/panels.h"

#include <numeric>
#include <utility>

#include "ir/simplify.h"
#include "ops/lists.h"
#include "schedule/decisions.h"
#include "strategy/common_layouts.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/packing.h"
#include "strategy/cpu/planes.h"
#include "strategy/cpu/product_loops.h"
#include "strategy/estimate.h"
#include "te/definition.h"

namespace tw::cpu {

namespace {

/// Packs the planes, and gives the weights less any scales that can wait for the sums.
Weight pack_encoded(Draft& draft, const Encoded& weights, const Product& p, const Tile& tile,
                    Panels& panels) {
  std::vector<Weight> entries;
  for (std::size_t i = 0; i < weights.planes.size(); ++i) {
    const PackedPlane plane = pack_plane(draft, weights, i, p, tile);
    entries.push_back(plane.entry);
    if (i == 0) panels.stored = plane.stored;
    if (i + 1 == weights.planes.size() && plane.is_per_column && weights.dtype == DType::Float32) {
      panels.scale = std::exchange(entries.back(), [](auto&&...) { return Expr(1.0); });
    }
  }
  return [entries, weights](const Indices& batch, const Indices& k, const Expr& column) {
    Exprs values;
    for (const Weight& entry : entries) values.push_back(entry(batch, k, column));
    return weights.weight(values);
  };
}

/// Whether bytes should stay bytes where the multiplier takes 16 bits: widening them costs less
/// than waiting for memory does. A table and a library for several targets are meant to be small.
bool keeps_bytes(const Draft& draft, ValueId weights, const Product& p, const Factors& f) {
  if (!f.is_quantized() || size_of(f.data_type) == 1 || !draft.is_foldable(weights) ||
      size_of(draft.graph()[weights].dtype) > 1)
    return false;
  return draft.optimize() == Optimize::Size || has_common_layout() || draft.is_table(weights) ||
         (is_constant(p.rows, 1) &&
          typical(p.steps() * p.columns) > draft.target().private_cache());
}

/// The weights by steps, each of which is a word of the layout. The result refers to `p`.
Weight in_words(const Weight& weight, const Product& p, const PanelLayout& layout) {
  return [&p, weight, layout](const Indices& batch, const Indices& step, const Expr& column) {
    const bool fills_words = can_prove(p.depth.back() % layout.parts == 0);
    return make_word(layout.type, layout.parts, [&](int part) {
      Indices k = step;
      if (layout.parts > 1) k.back() = k.back() * layout.parts + part;
      const Expr value = weight(batch, k, column);
      return fills_words ? value : select(k.back() < p.depth.back(), value, 0);
    });
  };
}

/// Packs them a byte each, and gives the words of the target's `own` layout.
Weight pack_bytes(Draft& draft, ValueId weights, const Product& p, const Tile& tile,
                  const PanelLayout& own, Panels& panels) {
  const Plane whole{weights, Ints(draft.graph()[weights].rank(), 1)};
  PlanePanels layout(draft.graph(), p, whole, {DType::Int8, 8});
  if (own.parts == 2) layout.lay_in_words(2, INT8_MIN);
  const Tensor stored = panels.stored = layout.pack(draft, p, tile, whole);
  if (own.parts != 2) return in_words(std::bind_front(&PlanePanels::read, layout, stored), p, own);
  // Adding to both halves of a word at once costs less than extending two signs.
  const Expr bias = make_word(DType::Int16, 2, [](int) { return Expr(INT8_MIN); });
  return [=](const Indices& batch, const Indices& step, const Expr& column) {
    return add_halves(layout.word(stored, batch, step, column), bias);
  };
}

/// The weight at `place` in a word of the layout, in 32 bits if it has several.
Expr part_of_word(Expr word, Expr place, const PanelLayout& layout) {
  if (layout.parts == 1) return word;
  const int bits = 8 * size_of(layout.type);
  if (size_of(word.dtype()) == 8) {
    word = word >> cast(word.dtype(), place / (32 / bits) * 32);
    place = place % (32 / bits);
  }
  const Expr part = unpack_entry({DType::Int32, bits}, word, place);
  return is_float(layout.type) ? bitcast(DType::Float32, part << 16) : part;
}

/// Packs them in the words of a multiplier, which may be another target's, and gives the weights.
Weight pack_words(Draft& draft, ValueId weights, const Product& p, const Tile& tile,
                  const PanelLayout& layout, Panels& panels) {
  panels.is_turned = layout.parts == 1 && runs_along_depth(draft, weights, p);
  const auto make = panels.is_turned ? make_turned_panels : make_panels;
  Shape steps = p.depth;
  steps.back() = simplify(ceil_div(steps.back(), layout.parts));
  const auto pack = [&](const Tensor& source) {
    const Weight weight = [&](const Indices& batch, const Indices& k, const Expr& column) {
      return source(p.weight_at(batch[0], k, column));
    };
    return make({tile.rows, layout.width / tile.lanes, tile.lanes, layout.streams}, {p.batches},
                steps, p.columns, in_words(weight, p, layout));
  };
  const auto read = [layout](const Tensor& packed, const Indices& batch, Indices k,
                             const Expr& column) {
    const Expr place = std::exchange(k.back(), k.back() / layout.parts) % layout.parts;
    return part_of_word(read_panels(packed, batch, k, column), place, layout);
  };
  const auto unpack = [read](const Tensor& packed, const Indices& at) {
    return read(packed, {0}, {at[0]}, at[1]);
  };
  const Value& value = draft.graph()[weights];
  const bool is_widened = is_integer(value.dtype) && size_of(layout.type) > size_of(value.dtype);
  const bool is_exact = value.rank() == 2 && (layout.type == value.dtype || is_widened);
  const Tensor packed = draft.packed(weights, pack, is_exact ? Unpack(unpack) : nullptr);
  (te::is_input(packed) ? panels.stored : panels.stage) = packed;
  return std::bind_front(read, packed);
}

}  // namespace

Tensor lay_out(const Tile& tile, const Shape& outer, const Shape& depth, const Expr& columns,
               const Weight& weight) {
  const Expr count = ceil_div(columns, tile.width());
  const Shape panels =
      tile.streams == 1 ? Shape{count} : Shape{tile.streams, ceil_div(count, tile.streams)};
  const Shape shape = joined(joined(outer, panels), joined(depth, {tile.width()}));
  const auto element = [&](const Indices& i) {
    const auto first = i.begin() + std::ssize(outer);
    const Expr panel = tile.streams == 1 ? first[0] : first[1] * tile.streams + first[0];
    return weight({i.begin(), first}, {first + std::ssize(panels), i.end() - 1},
                  panel * tile.width() + i.back());
  };
  return te::compute(shape, element, "panels");
}

Tensor make_panels(const Tile& tile, const Shape& outer, const Shape& depth, const Expr& columns,
                   const Weight& weight) {
  return lay_out(tile, outer, depth, columns,
                 [&](const Indices& at, const Indices& k, const Expr& column) {
                   const Expr value = weight(at, k, column);
                   return select(column < columns, cast(sum_type(value.dtype()), value), 0);
                 });
}

Expr read_panels(const Tensor& panels, Indices outer, const Indices& depth, const Expr& column) {
  const Expr& width = panels.shape().back();
  Expr panel = column / width;
  if (panels.rank() > std::ssize(outer) + std::ssize(depth) + 2) {
    const Expr& streams = panels.shape()[outer.size()];
    outer.push_back(std::exchange(panel, panel / streams) % streams);
  }
  outer.push_back(panel);
  return panels(joined(joined(outer, depth), {column % width}));
}

Shape steps_of(const Product& p, const Factors& f) {
  Shape steps = p.depth;
  steps.back() = simplify(ceil_div(steps.back(), f.parts));
  return steps;
}

Indices depth_at(const Indices& step, int part, const Factors& f) {
  Indices k = step;
  if (f.parts > 1) k.back() = k.back() * f.parts + part;
  return k;
}

Expr or_zero(const Product& p, const Factors& f, const Expr& k, const Expr& value) {
  return can_prove(p.depth.back() % f.parts == 0) ? value : select(k < p.depth.back(), value, 0);
}

Expr Panels::scaled(const Expr& sum, const Expr& batch, const Product& p,
                    const Expr& column) const {
  if (!scale) return sum;
  const Expr factor = cast(sum.dtype(), scale({batch}, Indices(p.depth.size(), 0), column));
  return is_constant(factor, 1) ? sum : sum * factor;
}

void Panels::decode_at(Schedule& s, Loop at, const Tile& tile) const {
  s.compute_at(stage, at);
  const std::vector<Loop> loops = own_loops(s, stage);
  // Several steps may share a stored element.
  const std::int64_t shared = size_of(stored.dtype()) >= 4 ? 8 : 2;
  const std::int64_t steps = std::gcd(as_integer(stage.shape().end()[-2]).value_or(1), shared);
  if (steps > 1) s.unroll(s.split(loops.end()[-2], steps).second);
  unroll_vectors(s, loops.back(), tile.lanes);
}

Panels pack_panels(Draft& draft, ValueId weights, const Product& p, const Tile& tile,
                   const Factors& f) {
  // Weights of one byte are signed, whatever the data are.
  const DType type = f.data_type == DType::UInt8 ? DType::Int8 : f.data_type;
  PanelLayout own{tile.width(), tile.streams, p.depth, type, f.parts};
  Panels panels;
  Weight words;
  if (const std::optional<Encoded> encoded = draft.encoded(weights)) {
    words = in_words(pack_encoded(draft, *encoded, p, tile, panels), p, own);
  } else {
    own.is_plane = keeps_bytes(draft, weights, p, f);
    const PanelLayout layout =
        draft.is_foldable(weights) ? common_layout(weights, p.columns, own) : own;
    words = layout.is_plane ? pack_bytes(draft, weights, p, tile, own, panels)
                            : in_words(pack_words(draft, weights, p, tile, layout, panels), p, own);
    // A slice of another target's wider panel crowds the first-level cache. Copying it repays
    // where large weights meet many rows.
    const bool is_copied =
        layout.width != own.width && smallest(p.rows) >= streaming_rows &&
        typical(p.steps() * p.columns) * size_of(type) > panel_budget(draft.target());
    if (!layout.is_plane && layout.type == own.type && layout.parts == own.parts && !is_copied)
      return panels;
  }
  panels.stage =
      lay_out({tile.rows, tile.vectors, tile.lanes}, {p.batches}, steps_of(p, f), p.columns, words);
  return panels;
}

bool is_worth_prefetching(const Tensor& weights) {
  return weights.defined() &&
         decide("prefetch",
                typical(product(weights.shape())) * size_of(weights.dtype()) > 32 * 1024L);
}

}  // namespace tw::cpu
