#include "support/strided.h"

#include <algorithm>

namespace tw {
namespace {

bool is_row_major(const StridedView& view) {
  std::int64_t expected = size_of(view.dtype);
  for (std::size_t axis = view.strides.size(); axis-- > 0;) {
    if (view.shape[axis] != 1 && view.strides[axis] != expected) return false;
    expected *= view.shape[axis];
  }
  return true;
}

void copy_element(const std::byte* from, std::byte* to, int bytes, bool reverse) {
  if (reverse) {
    std::reverse_copy(from, from + bytes, to);
  } else if (bytes == 4) {
    std::copy_n(from, 4, to);  // A constant size is one move instead of a call.
  } else {
    std::copy_n(from, bytes, to);
  }
}

/// Calls `visit` with the addresses that each element has in `view` and in `dense`.
template <class Visit>
void for_each_element(const StridedView& view, const Array& dense, const Visit& visit) {
  const int bytes = size_of(view.dtype);
  const std::vector<std::int64_t> shape =
      view.strides.empty() ? std::vector{dense.size()} : view.shape;
  const auto strides = view.strides.empty() ? std::vector<std::int64_t>{bytes} : view.strides;
  std::vector<std::int64_t> index(shape.size());
  std::int64_t offset = 0;
  std::byte* const end = dense.data() + dense.bytes();
  for (std::byte* element = dense.data(); element != end; element += bytes) {
    visit(static_cast<std::byte*>(view.data) + offset, element, bytes);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace

Array to_dense(const StridedView& view) {
  Array dense(view.dtype, view.shape, view.data, view.owner);
  if (!view.big_endian && is_row_major(view)) return dense;
  dense = Array(view.dtype, view.shape);
  for_each_element(view, dense, [&](const std::byte* outside, std::byte* inside, int bytes) {
    copy_element(outside, inside, bytes, view.big_endian);
  });
  return dense;
}

void write_back(const Array& dense, const StridedView& view) {
  if (dense.data() == view.data) return;
  for_each_element(view, dense, [&](std::byte* outside, const std::byte* inside, int bytes) {
    copy_element(inside, outside, bytes, view.big_endian);
  });
}

Array clone(const Array& array) {
  Array copy(array.dtype(), array.shape());
  std::copy_n(array.data(), array.bytes(), copy.data());
  return copy;
}

}  // namespace tw
