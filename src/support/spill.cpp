#include "support/spill.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace tw {
namespace {

/// Smaller arrays share a file, since a process may have only so many mappings.
constexpr std::size_t min_file_bytes = std::size_t{64} << 20;
constexpr std::size_t alignment = 64;

/// Null if there is no room.
std::shared_ptr<void> map_spill_file(std::size_t bytes) {
  const std::unique_ptr<Descriptor> file = spill_file(bytes);
  if (!file) return nullptr;
  void* data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file->number(), 0);
  if (data == MAP_FAILED) return nullptr;
  return {data, [bytes](void* start) { ::munmap(start, bytes); }};
}

}  // namespace

std::unique_ptr<Descriptor> spill_file(std::size_t bytes) {
  const char* chosen = std::getenv("TMPDIR");
  for (const char* folder : {chosen != nullptr ? chosen : "/tmp", "/var/tmp"}) {
    struct statfs disk{};
    if (::statfs(folder, &disk) != 0 || disk.f_type == TMPFS_MAGIC ||
        (disk.f_flags & ST_NOEXEC) != 0 || bytes > std::uint64_t{disk.f_bavail} * disk.f_bsize) {
      continue;
    }
    const int number = ::open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (number < 0) continue;
    auto file = std::make_unique<Descriptor>(number, "a temporary file");
    // With its blocks reserved, a full disk cannot fault a later store to the mapped file.
    if (::posix_fallocate(number, 0, static_cast<off_t>(bytes)) == 0) return file;
  }
  return nullptr;
}

Array Spill::allocate(DType dtype, std::vector<std::int64_t> shape) {
  const std::size_t exact = Array(dtype, shape, nullptr).bytes();
  const std::size_t bytes = (exact + alignment) / alignment * alignment;
  if (unspilled_ + bytes <= max_unspilled_bytes) {
    unspilled_ += bytes;
    return {dtype, std::move(shape)};
  }
  if (!mapping_ || used_ + bytes > capacity_) {
    capacity_ = std::max(bytes, min_file_bytes);
    mapping_ = map_spill_file(capacity_);
    used_ = 0;
  }
  if (!mapping_) return {dtype, std::move(shape)};
  void* data = static_cast<std::byte*>(mapping_.get()) + std::exchange(used_, used_ + bytes);
  return {dtype, std::move(shape), data, mapping_};
}

Array Spill::copy(const Array& array) {
  Array result = allocate(array.dtype(), array.shape());
  std::copy_n(array.data(), array.bytes(), result.data());
  return result;
}

}  // namespace tw
