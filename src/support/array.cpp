#include "tilewright/array.h"

#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include "support/check.h"

namespace tw {
namespace {

constexpr std::size_t cache_line = 64;

std::size_t checked_bytes(DType dtype, const std::vector<std::int64_t>& shape) {
  std::int64_t bytes = size_of(dtype);
  for (const std::int64_t extent : shape) {
    if (extent < 0) throw InvalidInput("a tensor has the negative size " + std::to_string(extent));
    if (__builtin_mul_overflow(bytes, extent, &bytes)) {
      throw InvalidInput("a tensor has more than 2^63 bytes");
    }
  }
  return bytes;
}

}  // namespace

Array::Array(DType dtype, std::vector<std::int64_t> shape)
    : dtype_(dtype), shape_(std::move(shape)) {
  const std::size_t bytes = checked_bytes(dtype_, shape_);
  // Unlike `posix_memalign`, this can take the very block that the last run's output gave back,
  // whose pages are still there.
  std::size_t room = bytes + cache_line;
  data_ = std::malloc(room);
  if (data_ == nullptr) {
    throw InvalidInput("cannot allocate " + std::to_string(bytes) + " bytes for a tensor");
  }
  owner_ = std::shared_ptr<void>(data_, std::free);
  std::align(cache_line, bytes + 1, data_, room);
}

Array::Array(DType dtype, std::vector<std::int64_t> shape, void* data,
             std::shared_ptr<const void> owner)
    : dtype_(dtype), shape_(std::move(shape)), data_(data), owner_(std::move(owner)) {
  checked_bytes(dtype_, shape_);
}

std::int64_t Array::size() const {
  std::int64_t size = 1;
  for (const std::int64_t extent : shape_) size *= extent;
  return size;
}

Array Array::reshaped(std::vector<std::int64_t> shape) const {
  Array result(dtype_, std::move(shape), data_, owner_);
  if (result.size() != size()) throw InvalidInput("reshaping would change the number of elements");
  return result;
}

}  // namespace tw
