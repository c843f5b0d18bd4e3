// How a tensor of weights is stored. docs/extending.md shows how to add a row to the table.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/expr.h"

namespace tw {

/// One of the tensors that hold encoded weights. In the graph each entry is an element of `type`,
/// and packing keeps only its low `bits`, which divide 8 or are all that the type has.
struct Field {
  DType type;
  int bits;
};

/// How `weights=` arrives at an encoding. Fields after the first are zero.
struct Rounding {
  std::int64_t block;  ///< The weights along the depth that share a scale; 0 for all of a channel.
  DType scale_type;
  Expr (*scale)(const Expr& least, const Expr& greatest);  ///< From the weights of one block.
  Expr (*nearest)(const Expr& level);                      ///< What the first field holds for it.
};

/// A weight as `(level - zero) * step + offset`. Only the level differs within a block.
struct Affine {
  Expr level;       ///< An `Int32`, or a `Float32` where floats are stored.
  Expr zero = 0;    ///< An `Int32`.
  Expr step = 1.0;  ///< A `Float32`, as is the offset.
  Expr offset = 0.0;
};

/// A weight is `meaning(fields)` times a scale. The first `level_fields` make the level, and have
/// an entry for each weight. The other fields and the scale have one for each block, whose size is
/// the tensor's own affair.
struct Encoding {
  std::string_view name;
  std::vector<Field> fields;
  Affine (*meaning)(std::span<const Expr> fields);
  int least = 0, greatest = 0;  ///< Of the levels, if they are integers.
  std::size_t level_fields = 1;
  std::optional<Rounding> rounding;

  int level_bits() const;
};

const std::vector<Encoding>& all_encodings();
const Encoding& encoding_named(std::string_view name);

/// Those that `weights=` may ask for.
std::vector<std::string> requestable_encodings();

/// Throws `InvalidInput`, with the choices, unless it is among them.
const Encoding& requested_encoding(std::string_view name);

/// How many entries of the field go into one element of its packed form.
inline int entries_per_element(const Field& field) { return 8 * size_of(field.type) / field.bits; }

/// The element that holds `entry(0)`, `entry(1)` and so on, from its low bits up.
Expr pack_entries(const Field& field, const std::function<Expr(int)>& entry);

/// The entry at `place` in such an element. One of a few bits comes as an `Int32`.
Expr unpack_entry(const Field& field, const Expr& element, const Expr& place);

/// A tensor of entries with neighbours along its last axis packed together, and one of them.
Tensor pack_rows(const Field& field, const Tensor& entries);
Expr unpack_row(const Field& field, const Tensor& packed, Indices at);

}  // namespace tw
