// A list of tensors. It exists only while importing: the graph sees the tensors that hold it.
#pragma once

#include <memory>
#include <vector>

#include "ops/terms.h"

namespace tw::onnx {

struct ItemType {
  DType dtype = DType::Float32;
  Shape sizes;  ///< Undefined where the items may differ.

  bool is_uniform() const;
};

/// What holds for the items of both. Throws unless they have one element type and one rank.
ItemType common_type(ItemType a, const ItemType& b);

/// Consecutive items, whose number may be known only at run time.
struct Piece {
  enum class Form : std::uint8_t {
    Single,   ///< `data` is the one item.
    Stacked,  ///< The items lie along the first axis of `data`.
    Ragged,   ///< `data` is a vector. A row of `table` is where an item starts, then its sizes.
  };

  Form form = Form::Single;
  ItemType type;
  Expr count;
  Term data, table;
};

/// Sequences share the pieces that an operator leaves alone, so a branch or a loop can tell what it
/// has added.
using PieceRef = std::shared_ptr<const Piece>;
using Sequence = std::vector<PieceRef>;

PieceRef single(const Term& item);
PieceRef stacked(const Term& items);

/// The items as one tensor if `type` is uniform, and otherwise as data and a table.
Terms pack(Composer& composer, const Sequence& sequence, const ItemType& type);
PieceRef unpack(const Terms& packed, const ItemType& type);

Expr length(const Sequence& sequence);

// A position lies in [0, length), or for `cut` in [0, length].

Term item_at(const Sequence& sequence, const Expr& position);

/// The items before a position, and those from `position + skipped` on.
std::pair<Sequence, Sequence> cut(const Sequence& sequence, const Expr& position, int skipped);

/// The items joined along an axis that they have, or along a new one. There is at least one.
Term join_items(const Sequence& sequence, std::int64_t axis, bool is_new_axis);

}  // namespace tw::onnx
