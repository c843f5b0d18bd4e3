#include "import/onnx/sequence.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "tilewright/error.h"

namespace tw::onnx {
namespace {

using Form = Piece::Form;

ItemType type_of(const Sequence& sequence) {
  ItemType type = sequence.at(0)->type;
  for (const PieceRef& piece : sequence) type = common_type(type, piece->type);
  return type;
}

Term as_stack(const Piece& piece) {
  return piece.form == Form::Single ? unsqueeze(piece.data, 0) : piece.data;
}

/// The table of a piece whose data starts at `offset`.
Term table_of(const Piece& piece, const Expr& offset) {
  Composer& composer = piece.data.composer();
  const Shape& sizes = piece.type.sizes;
  const std::int64_t width = std::ssize(sizes) + 1;
  const auto row = [&](const Expr& start, const Shape& rest) {
    return composer.tensor(DType::Int64, {1, width}, joined({start}, rest));
  };
  const Shape zeros(sizes.size(), 0);
  if (piece.form == Form::Single) return row(offset, sizes);
  if (piece.form == Form::Stacked)
    return unsqueeze(iota(composer, piece.count), 1) * row(product(sizes), zeros) +
           row(offset, sizes);
  return is_constant(offset, 0) ? piece.table : piece.table + row(offset, zeros);
}

/// The first part stays an operand of its own, since a loop may lengthen it in place.
Term append_all(const Terms& parts) {
  if (parts.size() < 3) return concat(parts, 0);
  return concat({parts[0], concat({parts.begin() + 1, parts.end()}, 0)}, 0);
}

PieceRef as_one_piece(const Sequence& sequence) {
  if (sequence.size() == 1) return sequence[0];
  const ItemType type = type_of(sequence);
  return unpack(pack(sequence[0]->data.composer(), sequence, type), type);
}

Term item_of(const Piece& piece, const Expr& position) {
  if (piece.form == Form::Single) return piece.data;
  if (piece.form == Form::Stacked) return take(piece.data, 0, position);
  Composer& composer = piece.data.composer();
  const Term row = take(piece.table, 0, position);
  Shape shape = piece.type.sizes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!shape[axis].defined()) shape[axis] = composer.read_count(take(row, 0, axis + 1));
  }
  return reshape(slice(piece.data, 0, composer.read_count(take(row, 0, 0)), product(shape)), shape);
}

/// The items from `first` up to `end`.
Sequence part_of(const PieceRef& piece, const Expr& first, const Expr& end) {
  Composer& composer = piece->data.composer();
  const Expr count = simplify(end - first);
  if (composer.proves(count == 0)) return {};
  if (composer.proves(count == piece->count)) return {piece};
  if (piece->form != Form::Ragged) return {stacked(slice(as_stack(*piece), 0, first, count))};
  const Term starts = pad(take(piece->table, 1, 0), 0, 0, 1, piece->data.size(0));
  const auto start_of = [&](const Expr& position) {
    return is_constant(position, 0) ? position : composer.read_count(take(starts, 0, position));
  };
  const Expr offset = start_of(first);
  Piece rows = *piece;
  rows.table = slice(piece->table, 0, first, count);
  return {unpack({slice(piece->data, 0, offset, start_of(end) - offset), table_of(rows, -offset)},
                 piece->type)};
}

/// A ragged piece as one tensor with `axis` in front, or as a stack if that is -1.
Term join_ragged(const Piece& piece, int axis) {
  Composer& composer = piece.data.composer();
  const auto over_items = [&](const std::string& kind, int of) {
    return composer.read_count(maximum(reduce(kind, take(piece.table, 1, of + 1), {0}), 0));
  };
  Shape shape{axis < 0 ? piece.count : over_items("sum", axis)};
  for (int other = 0; other < std::ssize(piece.type.sizes); ++other) {
    if (other == axis) continue;
    Expr& size = shape.emplace_back(piece.type.sizes[other]);
    if (size.defined()) continue;
    size = over_items("max", other);
    const Expr least = over_items("min", other);
    composer.require((piece.count == 0) | (least == size),
                     "the items have the sizes {} and {} along axis {}", {least, size, other});
  }
  if (axis <= 0) return reshape(piece.data, shape);
  const auto append = [&](const Expr& position, const Terms& so_far) {
    const Term moved = move_axis(item_of(piece, position), axis, 0);
    return Iteration{{concat({so_far[0], flatten(moved)}, 0)}};
  };
  const Term none = full(composer, piece.type.dtype, {0}, 0);
  return reshape(composer.loop(piece.count, {none}, append)[0], shape);
}

/// The items of one piece, joined along `axis` of the result.
Term join_piece(const Piece& piece, int axis, bool is_new_axis) {
  if (piece.form == Form::Single) return is_new_axis ? unsqueeze(piece.data, axis) : piece.data;
  if (piece.form == Form::Ragged)
    return move_axis(join_ragged(piece, is_new_axis ? -1 : axis), 0, axis);
  const Term moved = move_axis(piece.data, 0, axis);
  if (is_new_axis) return moved;
  return reshape(moved, replaced(piece.type.sizes, axis, piece.count * piece.type.sizes[axis]));
}

}  // namespace

bool ItemType::is_uniform() const { return std::ranges::all_of(sizes, &Expr::defined); }

ItemType common_type(ItemType a, const ItemType& b) {
  if (a.dtype != b.dtype) {
    throw InvalidModel(
        fmt::format("a sequence holds both {} and {}", dtype_name(a.dtype), dtype_name(b.dtype)));
  }
  if (a.sizes.size() != b.sizes.size()) {
    throw Unsupported(fmt::format(
        "a sequence whose length or positions the run decides holds the ranks {} and {}",
        a.sizes.size(), b.sizes.size()));
  }
  for (std::size_t axis = 0; axis < a.sizes.size(); ++axis) {
    Expr& size = a.sizes[axis];
    if (size.defined() && !(b.sizes[axis].defined() && same(size, b.sizes[axis]))) size = Expr();
  }
  return a;
}

PieceRef single(const Term& item) {
  return std::make_shared<const Piece>(Piece{Form::Single, {item.dtype(), item.shape()}, 1, item});
}

PieceRef stacked(const Term& items) {
  return std::make_shared<const Piece>(
      Piece{Form::Stacked, {items.dtype(), part(items.shape(), 1)}, items.size(0), items});
}

Terms pack(Composer& composer, const Sequence& sequence, const ItemType& type) {
  Terms data;
  if (type.is_uniform()) {
    for (const PieceRef& piece : sequence) data.push_back(as_stack(*piece));
    return {data.empty() ? full(composer, type.dtype, joined({0}, type.sizes), 0)
                         : append_all(data)};
  }
  if (sequence.empty()) {
    return {full(composer, type.dtype, {0}, 0),
            full(composer, DType::Int64, {0, std::ssize(type.sizes) + 1}, 0)};
  }
  Terms tables;
  Expr offset = 0;
  for (const PieceRef& piece : sequence) {
    tables.push_back(table_of(*piece, offset));
    offset = simplify(offset + data.emplace_back(flatten(piece->data)).size(0));
  }
  return {append_all(data), append_all(tables)};
}

PieceRef unpack(const Terms& packed, const ItemType& type) {
  if (type.is_uniform()) return stacked(packed[0]);
  return std::make_shared<const Piece>(
      Piece{Form::Ragged, type, packed[1].size(0), packed[0], packed[1]});
}

Expr length(const Sequence& sequence) {
  Polynomial total;
  for (const PieceRef& piece : sequence) total = total + Polynomial(piece->count);
  return total.to_expr();
}

/// The search is binary, and what the sizes leave open becomes a branch, which copies one item.
Term item_at(const Sequence& sequence, const Expr& position) {
  if (sequence.size() == 1) return item_of(*sequence[0], position);
  Composer& composer = sequence[0]->data.composer();
  const Sequence front(sequence.begin(), sequence.begin() + std::ssize(sequence) / 2);
  const Sequence back(sequence.begin() + std::ssize(front), sequence.end());
  const Expr count = length(front);
  const Expr is_in_front = position < count;
  if (composer.proves(is_in_front) || is_constant(length(back), 0)) return item_at(front, position);
  if (composer.proves(!is_in_front) || is_constant(count, 0))
    return item_at(back, simplify(position - count));
  type_of(sequence);
  InnerGraph first =
      composer.inner_graph(is_in_front, [&] { return Terms{item_at(front, position)}; });
  InnerGraph second = composer.inner_graph(
      !is_in_front, [&] { return Terms{item_at(back, simplify(position - count))}; },
      first.arguments);
  return composer.branch(is_in_front, std::move(first), std::move(second))[0];
}

std::pair<Sequence, Sequence> cut(const Sequence& sequence, const Expr& position, int skipped) {
  if (sequence.empty()) return {};
  Composer& composer = sequence[0]->data.composer();
  if (composer.proves(position == length(sequence))) return {sequence, {}};
  Expr inside = position;
  for (auto piece = sequence.begin(); piece != sequence.end(); ++piece) {
    const Expr& count = (*piece)->count;
    if (sequence.size() == 1 ||
        (composer.proves(inside >= 0) && composer.proves(inside + skipped <= count))) {
      Sequence before(sequence.begin(), piece);
      std::ranges::copy(part_of(*piece, 0, inside), std::back_inserter(before));
      Sequence after = part_of(*piece, simplify(inside + skipped), count);
      after.insert(after.end(), piece + 1, sequence.end());
      return {before, after};
    }
    inside = simplify(inside - count);
  }
  return cut({as_one_piece(sequence)}, position, skipped);
}

Term join_items(const Sequence& sequence, std::int64_t axis, bool is_new_axis) {
  Composer& composer = sequence[0]->data.composer();
  const int rank = static_cast<int>(sequence[0]->type.sizes.size()) + (is_new_axis ? 1 : 0);
  const int at = resolve_axis(axis, rank);
  Terms parts;
  for (const PieceRef& piece : sequence) {
    if (piece->type.sizes.size() != sequence[0]->type.sizes.size())
      throw InvalidModel("the items differ in rank");
    parts.push_back(join_piece(*piece, at, is_new_axis));
  }
  // A piece without items need not have the sizes of the others.
  Shape shape = parts.back().shape();
  for (std::size_t i = parts.size() - 1; i-- > 0;) {
    for (int other = 0; other < rank; ++other) {
      if (other != at)
        shape[other] = simplify(select(sequence[i]->count > 0, parts[i].size(other), shape[other]));
    }
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    for (int other = 0; other < rank; ++other) {
      if (other == at) continue;
      composer.require((sequence[i]->count == 0) | (parts[i].size(other) == shape[other]),
                       "the items have the sizes {} and {} along axis {}",
                       {shape[other], parts[i].size(other), other});
    }
    parts[i] = reshape(parts[i], replaced(shape, at, parts[i].size(at)));
  }
  return concat(parts, at);
}

}  // namespace tw::onnx
