// How a tensor's dimensions lie in memory: their order, and their blocks.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attrs.h"
#include "tilewright/tensor.h"

namespace tw {

constexpr std::int64_t max_layout_block = 1024;

/// NCHW8c stores the four dimensions [N, C, H, W] as the five axes [N, ceil(C / 8), H, W, 8]. Where
/// a block does not divide its dimension, the rest of the last one is padding, which no convolution
/// reads and whose contents are unspecified.
struct Layout {
  struct Axis {
    int dimension = 0;
    std::int64_t block = 0;  ///< If not 0, the axis runs within a block of this size.

    auto operator<=>(const Axis&) const = default;
  };

  std::vector<Axis> axes;

  /// The layout whose axis `i` is the dimension `order[i]`.
  static Layout in_order(const Ints& order);
  static Layout natural(int dimensions);

  int rank() const { return static_cast<int>(axes.size()); }
  bool is_blocked() const;

  /// The dimensions from the outermost on, without their blocks.
  Ints order() const;

  /// The axis that runs over a dimension, or over its blocks.
  int position(std::int64_t dimension) const;

  /// 0 if the dimension has no blocks.
  std::int64_t block(std::int64_t dimension) const;

  Shape stored_shape(const Shape& sizes) const;
  Indices stored_indices(const Indices& indices) const;
  Indices logical_indices(const Indices& stored) const;

  /// The sizes of the dimensions, with their padding.
  Shape padded_sizes(const Shape& stored) const;
  bool has_padding(const Shape& sizes) const;

  /// Whether `indices`, which come from a stored element, lie outside the padding.
  Expr holds_element(const Indices& indices, const Shape& sizes) const;

  bool operator==(const Layout&) const = default;
  auto operator<=>(const Layout&) const = default;
};

/// The capital letters of a layout's text, in their order.
std::string letters_of(std::string_view text);

/// `letters` names the dimensions. Throws `InvalidModel`, saying what is accepted.
Layout parse_layout(std::string_view text, std::string_view letters);
std::string to_string(const Layout& layout, std::string_view letters);

}  // namespace tw
