#include "support/strided.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "tilewright/error.h"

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

/// The addresses from a view's lowest byte to just after its highest.
struct Reach {
  std::byte *begin, *end;
};

Reach reach_of(const StridedView& view) {
  auto* const data = static_cast<std::byte*>(view.data);
  const std::size_t bytes = Array(view.dtype, view.shape, data).bytes();
  if (view.strides.empty() || bytes == 0) return {data, data + bytes};
  Reach reach{data, data + size_of(view.dtype)};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis)
    (view.strides[axis] < 0 ? reach.begin : reach.end) +=
        view.strides[axis] * (view.shape[axis] - 1);
  return reach;
}

/// Whether each axis steps over all that those with smaller steps cover, as in any slice.
bool is_nested(const StridedView& view) {
  for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
    const std::int64_t step = std::abs(view.strides[axis]);
    std::int64_t covered = size_of(view.dtype);
    for (std::size_t other = 0; other < view.strides.size(); ++other) {
      if (other != axis && std::abs(view.strides[other]) <= step)
        covered += std::abs(view.strides[other]) * (view.shape[other] - 1);
    }
    if (view.shape[axis] > 1 && covered > step) return false;
  }
  return true;
}

/// Marks the bytes of each element. Gives whether any was marked already.
bool mark(const StridedView& view, const std::byte* first, std::vector<std::uint8_t>& marks) {
  unsigned twice = 0;
  for_each_element(view, Array(view.dtype, view.shape, view.data),
                   [&](const std::byte* element, const std::byte* /*dense*/, int bytes) {
                     const std::ptrdiff_t place = element - first;
                     const unsigned bits = ((1U << bytes) - 1) << place % 8;
                     std::uint8_t* pair = &marks[place / 8];
                     twice |= (pair[0] | pair[1] << 8) & bits;
                     pair[0] |= bits;
                     pair[1] |= bits >> 8;
                   });
  return twice != 0;
}

/// Whether two elements share a byte. Both may be the same view.
bool collide(const StridedView& a, const StridedView& b) {
  if (&a == &b ? is_nested(a) : is_row_major(a) && is_row_major(b)) return false;
  const Reach one = reach_of(a);
  const Reach other = reach_of(b);
  if (std::max(one.begin, other.begin) >= std::min(one.end, other.end)) return false;
  const std::byte* first = std::min(one.begin, other.begin);
  std::vector<std::uint8_t> marks((std::max(one.end, other.end) - first) / 8 + 2);
  return mark(a, first, marks) || (&a != &b && mark(b, first, marks));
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

void check_apart(std::span<const StridedView> outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    for (std::size_t j = i + 1; j-- > 0;) {
      if (!collide(outputs[i], outputs[j])) continue;
      throw InvalidInput("the array given for output " + std::to_string(i) + " overlaps " +
                         (i == j ? "itself" : "that of another output"));
    }
  }
}

Array clone(const Array& array) {
  Array copy(array.dtype(), array.shape());
  std::copy_n(array.data(), array.bytes(), copy.data());
  return copy;
}

}  // namespace tw
