// A sparse tensor is a tree with a level for each axis, and one more for each axis of its blocks.
// A level lists either all its children or, row by row, those that are not all zero.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "graph/graph.h"
#include "import/tflite/schema.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

void expect(bool condition) {
  if (!condition) throw InvalidModel("its sparse indices are malformed");
}

template <class List>
Ints values_of(const void* list) {
  return list_of(or_empty(static_cast<const List*>(list)).values());
}

Ints index_list(schema::IndexList type, const void* list) {
  switch (type) {
    case schema::IndexList::Int32List: return values_of<schema::Int32List>(list);
    case schema::IndexList::UInt16List: return values_of<schema::UInt16List>(list);
    case schema::IndexList::UInt8List: return values_of<schema::UInt8List>(list);
    default: return {};
  }
}

/// The offsets in the dense tensor of the children of the nodes at `parents`.
Ints descend(const schema::Level& level, const Ints& parents, std::int64_t extent,
             std::int64_t stride) {
  Ints children;
  if (!level.is_sparse()) {
    for (const std::int64_t parent : parents) {
      for (std::int64_t i = 0; i < extent; ++i) children.push_back(parent + i * stride);
    }
    return children;
  }
  const Ints rows = index_list(level.rows_type(), level.rows());
  const Ints indices = index_list(level.indices_type(), level.indices());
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

void densify(const schema::Sparsity& sparsity, std::string_view values, Array& dense) {
  const Ints order = list_of(sparsity.order());
  const Ints blocked = list_of(sparsity.blocked_axes());
  const std::vector<const schema::Level*> levels = tables_of(sparsity.levels());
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
    const std::int64_t size = levels[level]->size();
    expect(axis >= 0 && axis < rank && size > 0 && extents[axis] % size == 0);
    extents.push_back(size);
    strides.push_back(std::int64_t{strides[axis]});
    extents[axis] /= size;
    strides[axis] *= size;
  }

  Ints offsets{0};
  for (std::size_t level = 0; level < levels.size(); ++level) {
    offsets = descend(*levels[level], offsets, extents[order[level]], strides[order[level]]);
  }
  const std::size_t size = size_of(dense.dtype());
  expect(offsets.size() * size <= values.size());
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    std::memcpy(dense.data() + offsets[i] * size, &values[i * size], size);
  }
}

}  // namespace tw::tflite
