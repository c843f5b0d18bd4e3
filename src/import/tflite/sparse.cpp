// A sparse tensor is a tree with a level for each axis, and one more for each axis of its blocks.
// A level lists either all its children or, row by row, those that are not all zero.
#include <algorithm>
#include <numeric>

#include "graph/graph.h"
#include "import/tflite/model.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

// clang-format off
namespace sparsity_field { enum : std::uint8_t { Order, BlockedAxes, Levels }; }
namespace level_field { enum : std::uint8_t { IsSparse, Size, RowsType, Rows, IndicesType, Indices }; }
// clang-format on

void expect(bool condition) {
  if (!condition) throw InvalidModel("its sparse indices are malformed");
}

/// A union of a type, at `field`, and a table with the list.
Ints index_list(const Table& level, int field) {
  const Table holder = level.table(field + 1);
  switch (level.byte(field)) {
    case 1: return holder.list<std::int32_t>(0);
    case 2: return holder.list<std::uint16_t>(0);
    default: return holder.list<std::uint8_t>(0);
  }
}

/// The offsets in the dense tensor of the children of the nodes at `parents`.
Ints descend(const Table& level, const Ints& parents, std::int64_t extent, std::int64_t stride) {
  Ints children;
  if (!level.flag(level_field::IsSparse)) {
    for (const std::int64_t parent : parents) {
      for (std::int64_t i = 0; i < extent; ++i) children.push_back(parent + i * stride);
    }
    return children;
  }
  const Ints rows = index_list(level, level_field::RowsType);
  const Ints indices = index_list(level, level_field::IndicesType);
  expect(rows.size() == parents.size() + 1 && std::ranges::is_sorted(rows) && rows[0] >= 0 &&
         rows.back() <= std::ssize(indices));
  for (std::size_t row = 0; row < parents.size(); ++row) {
    expect(rows[row + 1] - rows[row] <= extent);
    for (std::int64_t i = rows[row]; i < rows[row + 1]; ++i) {
      expect(indices[i] >= 0 && indices[i] < extent);
      children.push_back(parents[row] + indices[i] * stride);
    }
  }
  return children;
}

}  // namespace

void densify(const Table& sparsity, std::string_view values, Array& dense) {
  const Ints order = sparsity.list<std::int32_t>(sparsity_field::Order);
  const Ints blocked = sparsity.list<std::int32_t>(sparsity_field::BlockedAxes);
  const std::vector<Table> levels = sparsity.tables(sparsity_field::Levels);
  Ints extents = dense.shape();
  const std::int64_t rank = std::ssize(extents);
  Ints axes(rank + blocked.size());
  std::iota(axes.begin(), axes.end(), 0);
  expect(axes.size() <= max_rank && levels.size() == axes.size() &&
         std::ranges::is_permutation(order, axes));

  Ints strides(rank, 1);
  for (std::int64_t axis = rank - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * extents[axis];
  }
  for (const std::int64_t axis : blocked) {
    const auto level = std::ranges::find(order, std::ssize(extents)) - order.begin();
    const std::int64_t size = levels[level].integer(level_field::Size);
    expect(axis >= 0 && axis < rank && size > 0 && extents[axis] % size == 0);
    extents.push_back(size);
    strides.push_back(std::int64_t{strides[axis]});
    extents[axis] /= size;
    strides[axis] *= size;
  }

  Ints offsets{0};
  for (std::size_t level = 0; level < levels.size(); ++level) {
    offsets = descend(levels[level], offsets, extents[order[level]], strides[order[level]]);
  }
  const std::size_t size = size_of(dense.dtype());
  expect(offsets.size() * size <= values.size());
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    std::memcpy(dense.data() + offsets[i] * size, &values[i * size], size);
  }
}

}  // namespace tw::tflite
