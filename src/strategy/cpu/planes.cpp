#include "strategy/cpu/planes.h"

#include <utility>

#include "ir/simplify.h"
#include "ops/lists.h"
#include "strategy/common_layouts.h"
#include "te/definition.h"

namespace tw::cpu {

PlanePanels::PlanePanels(const Graph& graph, const Product& p, const Plane& plane,
                         const Field& field)
    : field(field), entry_type_(field.type) {
  const Indices k = te::axes_of(p.depth);
  const Indices entry = plane.entry_of(
      graph, p.weight_at(axis_variable("batch", p.batches), k, axis_variable("column", p.columns)));
  for (const Expr& axis : k) {
    runs.push_back(run_length(entry, axis));
    depth.push_back(simplify(ceil_div(axis->extent, runs.back())));
  }
}

void PlanePanels::lay_in_words(int parts, int bias) {
  std::tie(field.type, parts_, bias_, word_parts_) = std::tuple(DType::UInt32, parts, bias, parts);
}

Tensor PlanePanels::pack(Draft& draft, const Product& p, const Tile& tile, const Plane& plane) {
  const PanelLayout layout =
      common_layout(plane.value, p.columns,
                    {tile.width(), tile.streams, p.depth, field.type, parts_, bias_, true});
  if (layout.is_plane && (word_parts_ == 1 || (layout.parts > 1 && layout.bias == bias_)))
    std::tie(field.type, parts_, bias_) = std::tuple(layout.type, layout.parts, layout.bias);
  const Tile stored{tile.rows, layout.width / tile.lanes, tile.lanes, layout.streams};
  const int count = entries_per_element(field);
  const int last = static_cast<int>(depth.size()) - 1;
  const auto pack = [&](const Tensor& source) {
    const auto element = [&](const Indices& batch, const Indices& step, const Expr& column) {
      return pack_entries(field, [&](int place) {
        const int position = place % steps_per_element() * parts_ + place / steps_per_element();
        Indices k = replaced(step, last, step[last] * count + position);
        const Expr inside = simplify((k[last] < depth[last]) & (column < p.columns));
        for (int axis = 0; axis <= last; ++axis) k[axis] = k[axis] * runs[axis];
        const Indices at = plane.entry_of(draft.graph(), p.weight_at(batch[0], k, column));
        const Expr entry = select(inside, source(simplify(at)), 0);
        return bias_ == 0 ? entry : cast(DType::Int32, entry) - bias_;
      });
    };
    return lay_out(stored, {p.batches}, replaced(depth, last, ceil_div(depth[last], count)),
                   p.columns, element);
  };
  const auto unpack = [*this, blocks = plane.blocks](const Tensor& panels, const Indices& at) {
    return read(panels, {0}, {at[0] * blocks[0]}, at[1] * blocks[1]);
  };
  return draft.packed(plane.value, pack, plane.blocks.size() == 2 ? Unpack(unpack) : nullptr);
}

Expr PlanePanels::stored_entry(const Tensor& panels, const Indices& batch, Indices k,
                               const Expr& column) const {
  for (std::size_t axis = 0; axis < k.size(); ++axis)
    k[axis] = is_constant(depth[axis], 1) ? 0 : k[axis] / runs[axis];
  const int count = entries_per_element(field);
  const Expr position = std::exchange(k.back(), k.back() / count) % count;
  return unpack_entry(field, read_panels(panels, batch, k, column),
                      position % parts_ * steps_per_element() + position / parts_);
}

Expr PlanePanels::read(const Tensor& panels, const Indices& batch, Indices k,
                       const Expr& column) const {
  Expr entry = stored_entry(panels, batch, std::move(k), column);
  if (bias_ != 0) entry = entry + bias_;
  // Less its bias, a whole byte may be negative.
  return parts_ > 1 && field.bits == 8 ? cast(entry_type_, entry) : entry;
}

Expr PlanePanels::word(const Tensor& panels, const Indices& batch, Indices step,
                       const Expr& column) const {
  const Expr last = step.back();
  if (word_parts_ != parts_) {
    Expr word = integer(DType::Int32, 0);
    for (int part = 0; part < word_parts_; ++part) {
      step.back() = last * word_parts_ + part;
      word = word | stored_entry(panels, batch, step, column) << 32 / word_parts_ * part;
    }
    return word;
  }
  step.back() = last / steps_per_element();
  const Expr element = read_panels(panels, batch, step, column);
  if (steps_per_element() == 1) return cast(DType::Int32, element);
  std::int64_t mask = 0;
  for (int part = 0; part < parts_; ++part) mask |= ((1L << field.bits) - 1) << 32 / parts_ * part;
  const Expr below = cast(field.type, last % steps_per_element() * field.bits);
  return cast(DType::Int32, element >> below & integer(field.type, mask));
}

PackedPlane pack_plane(Draft& draft, const Encoded& weights, std::size_t index, const Product& p,
                       const Tile& tile) {
  const Plane& plane = weights.planes[index];
  PlanePanels layout(draft.graph(), p, plane, weights.field(draft.graph(), index));
  const Expr count = product(draft.graph()[plane.value].shape);
  const bool is_per_column = is_constant(product(layout.depth), 1);
  // Blocks that run across the columns would take an entry for each weight.
  if (is_constant(count, 1) ||
      (!is_per_column && can_prove(p.batches * product(layout.depth) * p.columns > 2 * count))) {
    const auto in_place = [&draft, &p, weights, index](const Indices& batch, const Indices& k,
                                                       const Expr& column) {
      return draft.read_plane(weights, index, p.weight_at(batch[0], k, min(column, p.columns - 1)));
    };
    return {in_place, {}, is_per_column};
  }
  const Tensor packed = layout.pack(draft, p, tile, plane);
  return {std::bind_front(&PlanePanels::read, layout, packed), packed, is_per_column};
}

}  // namespace tw::cpu
