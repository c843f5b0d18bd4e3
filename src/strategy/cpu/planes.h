// The planes of encoded weights, in panels. They keep their bits.
#pragma once

#include "strategy/cpu/panels.h"

namespace tw::cpu {

/// A plane of a product's weights in panels, with one entry for each run of the depth that has one.
struct PlanePanels {
  PlanePanels(const Graph& graph, const Product& p, const Plane& plane, const Field& field);

  Field field;
  Ints runs;  ///< By axis of the depth.
  Shape depth;

  /// Has each element be a word of so many parts, in which neighbouring entries lie less `bias`.
  /// Further entries fill the higher bits of the parts, so `word` takes only a shift and a mask.
  void lay_in_words(int parts, int bias);

  /// It takes on the layout that the targets of a library have in common, so read only after this.
  Tensor pack(Draft& draft, const Product& p, const Tile& tile, const Plane& plane);

  Expr read(const Tensor& panels, const Indices& batch, Indices k, const Expr& column) const;
  Expr word(const Tensor& panels, const Indices& batch, Indices step, const Expr& column) const;

 private:
  int steps_per_element() const { return entries_per_element(field) / parts_; }

  /// An entry less the bias, in as many bits as the field has.
  Expr stored_entry(const Tensor& panels, const Indices& batch, Indices k,
                    const Expr& column) const;

  DType entry_type_;
  int parts_ = 1, bias_ = 0;  ///< As stored.
  int word_parts_ = 1;        ///< As `word` gives them.
};

struct PackedPlane {
  Weight entry;
  Tensor stored;  ///< Undefined if the plane is read where it lies.
  bool is_per_column;
};

PackedPlane pack_plane(Draft& draft, const Encoded& weights, std::size_t index, const Product& p,
                       const Tile& tile);

}  // namespace tw::cpu
