#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tilewright/array.h"

namespace tw {

/// A tensor as other software lays it out.
struct StridedView {
  DType dtype = DType::Float32;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  ///< In bytes, of either sign. Empty means row-major.
  void* data = nullptr;
  bool big_endian = false;
  std::shared_ptr<const void> owner;
};

/// The same memory if it is already dense, row-major and little-endian, and otherwise a copy.
Array to_dense(const StridedView& view);

/// Stores the elements of `dense`, which came from `to_dense(view)`, unless they are in place.
void write_back(const Array& dense, const StridedView& view);

/// Throws `InvalidInput` if writing back would store two elements in one place. It leaves dense
/// arrays that overlap each other to the run.
void check_apart(std::span<const StridedView> outputs);

/// A copy that shares nothing with the original.
Array clone(const Array& array);

}  // namespace tw
