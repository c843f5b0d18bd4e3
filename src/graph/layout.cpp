#include "graph/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "ir/expr.h"
#include "ir/simplify.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

constexpr char to_small = 'a' - 'A';

bool divides(std::int64_t block, const Expr& size) {
  return block <= 1 || can_prove(size % block == 0);
}

/// Takes one letter, with its number if it has one, off the front of `text`.
std::optional<Layout::Axis> read_axis(std::string_view& text, std::string_view letters) {
  std::int64_t block = 0;
  const char* letter = std::from_chars(text.begin(), text.end(), block).ptr;
  const bool numbered = letter != text.begin();
  if (letter == text.end() || (numbered && (block < 1 || block > max_layout_block))) return {};
  const std::size_t dimension = letters.find(numbered ? *letter - to_small : *letter);
  if (dimension == std::string_view::npos) return {};
  text.remove_prefix(letter + 1 - text.begin());
  return Layout::Axis{static_cast<int>(dimension), block};
}

}  // namespace

Layout Layout::in_order(const Ints& order) {
  Layout layout;
  for (const std::int64_t dimension : order) layout.axes.push_back({static_cast<int>(dimension)});
  return layout;
}

Layout Layout::natural(int dimensions) {
  Ints order(dimensions);
  std::iota(order.begin(), order.end(), 0);
  return in_order(order);
}

bool Layout::is_blocked() const {
  return std::ranges::any_of(axes, [](const Axis& axis) { return axis.block != 0; });
}

Ints Layout::order() const {
  Ints order;
  for (const Axis& axis : axes) {
    if (axis.block == 0) order.push_back(axis.dimension);
  }
  return order;
}

int Layout::position(std::int64_t dimension) const {
  return static_cast<int>(std::ranges::find(axes, Axis{static_cast<int>(dimension)}) -
                          axes.begin());
}

std::int64_t Layout::block(std::int64_t dimension) const {
  for (const Axis& axis : axes) {
    if (axis.dimension == dimension && axis.block != 0) return axis.block;
  }
  return 0;
}

Shape Layout::stored_shape(const Shape& sizes) const {
  Shape shape;
  for (const auto& [dimension, inner] : axes) {
    const Expr& size = sizes[dimension];
    const std::int64_t step = block(dimension);
    shape.push_back(inner != 0 ? Expr(inner) : step > 1 ? simplify(ceil_div(size, step)) : size);
  }
  return shape;
}

Indices Layout::stored_indices(const Indices& indices) const {
  Indices stored;
  for (const auto& [dimension, inner] : axes) {
    const Expr& index = indices[dimension];
    const std::int64_t step = block(dimension);
    stored.push_back(inner != 0 ? index % inner : step > 1 ? index / step : index);
  }
  return stored;
}

Indices Layout::logical_indices(const Indices& stored) const {
  Indices indices;
  for (int dimension = 0; position(dimension) < rank(); ++dimension)
    indices.push_back(stored[position(dimension)]);
  for (int axis = 0; axis < rank(); ++axis) {
    const auto& [dimension, inner] = axes[axis];
    if (inner != 0) indices[dimension] = indices[dimension] * inner + stored[axis];
  }
  return indices;
}

Shape Layout::padded_sizes(const Shape& stored) const {
  Shape sizes;
  for (int dimension = 0; position(dimension) < rank(); ++dimension) {
    const Expr& size = stored[position(dimension)];
    sizes.push_back(block(dimension) > 1 ? simplify(size * block(dimension)) : size);
  }
  return sizes;
}

bool Layout::has_padding(const Shape& sizes) const {
  return std::ranges::any_of(
      axes, [&](const Axis& axis) { return !divides(axis.block, sizes[axis.dimension]); });
}

Expr Layout::holds_element(const Indices& indices, const Shape& sizes) const {
  Expr inside = true;
  for (const auto& [dimension, inner] : axes) {
    if (!divides(inner, sizes[dimension]))
      inside = inside & (indices[dimension] < sizes[dimension]);
  }
  return inside;
}

std::string letters_of(std::string_view text) {
  std::string letters;
  for (const char letter : text) {
    if (letter >= 'A' && letter <= 'Z' && letters.find(letter) == std::string::npos)
      letters += letter;
  }
  return letters;
}

Layout parse_layout(std::string_view text, std::string_view letters) {
  Layout layout;
  bool valid = !letters.empty();
  for (std::string_view rest = text; valid && !rest.empty();) {
    const std::optional<Layout::Axis> axis = read_axis(rest, letters);
    valid = axis && (axis->block != 0 ? layout.block(axis->dimension) == 0
                                      : layout.position(axis->dimension) == layout.rank());
    if (valid) layout.axes.push_back(*axis);
  }
  if (valid && layout.order().size() == letters.size()) return layout;
  const std::string_view example = letters.size() > 1 ? letters : "NCHW";
  throw InvalidModel(fmt::format(
      "{} is not a layout; give each of the letters {} once, in any order, and for each at most "
      "one block of 1 to {}, as in {}8{}",
      quote(text), example, max_layout_block, example, static_cast<char>(example[1] + to_small)));
}

std::string to_string(const Layout& layout, std::string_view letters) {
  std::string text;
  for (const auto& [dimension, block] : layout.axes) {
    if (block != 0) text += std::to_string(block);
    text += static_cast<char>(letters[dimension] + (block != 0 ? to_small : 0));
  }
  return text;
}

}  // namespace tw
