#include "strategy/cpu/panels.h"

#include <utility>

#include "ir/simplify.h"
#include "ops/lists.h"
#include "schedule/decisions.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"
#include "te/definition.h"

namespace tw::cpu {

namespace {

Tensor lay_out(const Tile& tile, const Shape& outer, const Shape& depth, const Expr& columns,
               const Weight& weight) {
  const Shape shape =
      joined(joined(outer, {ceil_div(columns, tile.width())}), joined(depth, {tile.width()}));
  const auto element = [&](const Indices& i) {
    const auto panel = i.begin() + std::ssize(outer);
    return weight({i.begin(), panel}, {panel + 1, i.end() - 1}, *panel * tile.width() + i.back());
  };
  return te::compute(shape, element, "panels");
}

/// A plane of a product's weights in panels, with one entry for each run of the depth that has one.
struct PlanePanels {
  Field field;
  Ints runs;  ///< By axis of the depth.
  Shape depth;

  PlanePanels(const Graph& graph, const Product& p, const Plane& plane, const Field& field)
      : field(field) {
    const Indices k = te::axes_of(p.depth);
    const Indices entry = plane.entry_of(graph, p.weight_at(axis_variable("batch", p.batches), k,
                                                            axis_variable("column", p.columns)));
    for (const Expr& axis : k) {
      runs.push_back(run_length(entry, axis));
      depth.push_back(simplify(ceil_div(axis->extent, runs.back())));
    }
  }

  Expr read(const Tensor& panels, const Indices& batch, Indices k, const Expr& column) const {
    for (std::size_t axis = 0; axis < k.size(); ++axis)
      k[axis] = is_constant(depth[axis], 1) ? 0 : k[axis] / runs[axis];
    const int count = entries_per_element(field);
    const Expr position = std::exchange(k.back(), k.back() / count);
    return unpack_entry(field, read_panels(panels, batch, k, column), position % count);
  }

  Tensor pack(Draft& draft, const Product& p, const Tile& tile, const Plane& plane) const {
    const int count = entries_per_element(field);
    const int last = static_cast<int>(depth.size()) - 1;
    const auto pack = [&](const Tensor& source) {
      const auto element = [&](const Indices& batch, const Indices& step, const Expr& column) {
        return pack_entries(field, [&](int place) {
          Indices k = replaced(step, last, step[last] * count + place);
          const Expr inside = simplify((k[last] < depth[last]) & (column < p.columns));
          for (int axis = 0; axis <= last; ++axis) k[axis] = k[axis] * runs[axis];
          const Indices at = plane.entry_of(draft.graph(), p.weight_at(batch[0], k, column));
          return select(inside, source(simplify(at)), 0);
        });
      };
      return lay_out(tile, {p.batches}, replaced(depth, last, ceil_div(depth[last], count)),
                     p.columns, element);
    };
    const auto unpack = [*this, blocks = plane.blocks](const Tensor& panels, const Indices& at) {
      return read(panels, {0}, {at[0] * blocks[0]}, at[1] * blocks[1]);
    };
    return draft.packed(plane.value, pack, plane.blocks.size() == 2 ? Unpack(unpack) : nullptr);
  }
};

/// Packs the planes, and gives the weights less any scales that can wait for the sums.
Weight pack_encoded(Draft& draft, const Encoded& weights, const Product& p, const Tile& tile,
                    Panels& panels) {
  std::vector<Weight> entries;
  for (std::size_t i = 0; i < weights.planes.size(); ++i) {
    const Plane& plane = weights.planes[i];
    const PlanePanels layout(draft.graph(), p, plane, weights.field(draft.graph(), i));
    const Expr count = product(draft.graph()[plane.value].shape);
    const bool is_per_column = is_constant(product(layout.depth), 1);
    // Blocks that run across the columns would take an entry for each weight.
    if (is_constant(count, 1) ||
        (!is_per_column && can_prove(p.batches * product(layout.depth) * p.columns > 2 * count))) {
      entries.emplace_back([&draft, &p, weights, i](const Indices& batch, const Indices& k,
                                                    const Expr& column) {
        return draft.read_plane(weights, i, p.weight_at(batch[0], k, min(column, p.columns - 1)));
      });
    } else {
      const Tensor packed = layout.pack(draft, p, tile, plane);
      entries.emplace_back(std::bind_front(&PlanePanels::read, layout, packed));
      if (i == 0) panels.stored = packed;
    }
    if (i + 1 == weights.planes.size() && is_per_column && weights.dtype == DType::Float32) {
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
/// than waiting for memory does.
bool keeps_bytes(const Draft& draft, ValueId weights, const Product& p, const Factors& f) {
  if (!f.is_in_pairs() || !draft.is_foldable(weights) || size_of(draft.graph()[weights].dtype) > 1)
    return false;
  return draft.optimize() == Optimize::Size ||
         (is_constant(p.rows, 1) &&
          typical(p.steps() * p.columns) > draft.target().private_cache());
}

}  // namespace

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
  outer.push_back(column / width);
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
  // Two steps may share a byte.
  if (can_prove(stage.shape().end()[-2] % 2 == 0)) s.unroll(s.split(loops.end()[-2], 2).second);
  const auto [vector, lane] = s.split(loops.back(), tile.lanes);
  s.unroll(vector);
  s.vectorize(lane);
}

Panels pack_panels(Draft& draft, ValueId weights, const Product& p, const Tile& tile,
                   const Factors& f) {
  const auto words = [&](const Weight& weight) -> Weight {
    return [&, weight](const Indices& batch, const Indices& step, const Expr& column) {
      return f.weights([&](int part) {
        const Indices k = depth_at(step, part, f);
        return or_zero(p, f, k.back(), weight(batch, k, column));
      });
    };
  };
  Panels panels;
  Weight narrow;
  const Value& value = draft.graph()[weights];
  if (const std::optional<Encoded> encoded = draft.encoded(weights)) {
    narrow = pack_encoded(draft, *encoded, p, tile, panels);
  } else if (keeps_bytes(draft, weights, p, f)) {
    const Plane whole{weights, Ints(value.rank(), 1)};
    const PlanePanels layout(draft.graph(), p, whole, {value.dtype, 8});
    panels.stored = layout.pack(draft, p, tile, whole);
    narrow = std::bind_front(&PlanePanels::read, layout, panels.stored);
  }
  if (narrow) {
    panels.stage = lay_out(tile, {p.batches}, steps_of(p, f), p.columns, words(narrow));
    return panels;
  }
  const auto pack = [&](const Tensor& source) {
    return make_panels(tile, {p.batches}, steps_of(p, f), p.columns,
                       words([&](const Indices& batch, const Indices& k, const Expr& column) {
                         return source(p.weight_at(batch[0], k, column));
                       }));
  };
  const auto unpack = [](const Tensor& packed, const Indices& at) {
    return read_panels(packed, {0}, {at[0]}, at[1]);
  };
  const bool is_exact = value.rank() == 2 && f.parts == 1 && f.data_type == value.dtype;
  const Tensor packed = draft.packed(weights, pack, is_exact ? Unpack(unpack) : nullptr);
  (te::is_input(packed) ? panels.stored : panels.stage) = packed;
  return panels;
}

bool is_worth_prefetching(const Tensor& weights) {
  return weights.defined() &&
         decide("prefetch",
                typical(product(weights.shape())) * size_of(weights.dtype()) > 32 * 1024L);
}

}  // namespace tw::cpu
