// The `decode` node, which stands for encoded weights in a graph. Its result is known before the
// model runs, but is not stored: each kernel that reads it reads the node's operands instead.
#pragma once

#include <optional>
#include <vector>

#include "graph/encoding.h"
#include "graph/graph.h"

namespace tw {

/// Smaller tensors cost less to store as floats than to decode.
constexpr std::int64_t min_encoded_elements = 1024;

/// A field or the scales of encoded weights. It has their rank.
struct Plane {
  ValueId value;
  Ints blocks;  ///< By axis: how many weights share one entry.

  /// The entry that serves the weight `at`.
  Indices entry_of(const Graph& graph, const Indices& at) const;
};

struct Encoded {
  const Encoding* encoding;
  std::vector<Plane> planes;  ///< The fields, and then the scales.
  DType dtype = DType::Float32;

  /// How the entries of a plane are packed.
  Field field(const Graph& graph, std::size_t plane) const;

  /// A weight from one entry of each plane, and its parts, with the scale in the step and offset.
  Expr weight(std::span<const Expr> entries) const;
  Affine parts(std::span<const Expr> entries) const;
};

/// Its operands are the planes. It has the attributes `encoding`, `dtype` and `blocks`, which lists
/// those of each plane in turn.
const OpRef& decode_op();

/// Nothing unless a `decode` makes the value.
std::optional<Encoded> as_encoded(const Graph& graph, ValueId value);

ValueId add_decode(Graph& graph, const Encoded& encoded, std::vector<std::string> sources);

/// The number that a node takes off each of its integers, if it does nothing else but widen them.
std::optional<std::int64_t> shift_of(const Graph& graph, const Node& node);

/// The length of the runs along `axis`, from 0 on, within which `indices` certainly stay the same.
/// It is the axis's extent, which is fixed, if they do not depend on it.
std::int64_t run_length(const Indices& indices, const Expr& axis);

}  // namespace tw
