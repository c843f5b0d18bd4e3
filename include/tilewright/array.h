#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tilewright/dtype.h"

namespace tw {

/// A dense, row-major tensor in host memory. Copies share their elements.
class Array {
 public:
  Array() = default;

  /// Allocates elements without initialising them. Throws `InvalidInput` if that is impossible.
  Array(DType dtype, std::vector<std::int64_t> shape);

  /// Views memory that `owner` keeps alive. Without an owner, the caller must keep it alive.
  Array(DType dtype, std::vector<std::int64_t> shape, void* data,
        std::shared_ptr<const void> owner = {});

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  std::int64_t size() const;
  std::size_t bytes() const { return static_cast<std::size_t>(size()) * size_of(dtype_); }

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

  /// The same elements under another shape of equal size.
  Array reshaped(std::vector<std::int64_t> shape) const;

 private:
  DType dtype_ = DType::Float32;
  std::vector<std::int64_t> shape_{0};
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace tw
