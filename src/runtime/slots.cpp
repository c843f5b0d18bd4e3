#include "runtime/slots.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

namespace tw::runtime {
namespace {

/// Smaller outputs cost few page faults, and larger ones are too large to keep.
constexpr std::int64_t min_spare = 16 << 10;
constexpr std::int64_t max_spare = 32 << 20;

/// `free` alone would keep the pages of all but the largest blocks.
void give_back(Array& memory) {
  const std::size_t page = sysconf(_SC_PAGESIZE);
  void* start = memory.data();
  std::size_t bytes = memory.bytes();
  if (std::align(page, page, start, bytes) != nullptr)
    madvise(start, bytes / page * page, MADV_DONTNEED);
  memory = Array();
}

}  // namespace

/// Any thread may let go of an output, at any time.
struct Slots::Spare {
  std::atomic<const Array*> block = nullptr;

  std::unique_ptr<const Array> exchange(const Array* other) {
    return std::unique_ptr<const Array>(block.exchange(other));
  }
  ~Spare() { exchange(nullptr); }
};

Array Slots::output(std::size_t index, DType dtype, std::vector<std::int64_t> shape) {
  const auto bytes = static_cast<std::int64_t>(Array(dtype, shape, nullptr).bytes());
  if (bytes < min_spare || bytes > max_spare) return {dtype, std::move(shape)};
  while (index >= spares_.size()) spares_.push_back(std::make_shared<Spare>());
  std::unique_ptr<const Array> block = spares_[index]->exchange(nullptr);
  // The margin is for an output that grows from run to run, as a cache does.
  if (!block || block->size() < bytes || is_oversized(block->size(), bytes))
    block = std::make_unique<Array>(DType::UInt8, std::vector{bytes + bytes / 16});
  std::byte* data = block->data();
  const auto keep = [home = std::weak_ptr(spares_[index])](const Array* used) {
    std::unique_ptr<const Array> owned(used);
    if (const auto spare = home.lock()) spare->exchange(owned.release());
  };
  return {dtype, std::move(shape), data, std::shared_ptr<const Array>(block.release(), keep)};
}

void* Slots::reserve(std::size_t index, std::int64_t bytes, std::int64_t keep) {
  if (index >= slots_.size()) slots_.resize(index + 1);
  auto& [memory, needed] = slots_[index];
  const std::int64_t capacity = memory.size();
  if (bytes < 0 || bytes > capacity || memory.data() == nullptr) {
    keep = std::clamp<std::int64_t>(keep, 0, capacity);
    if (keep == 0) memory = Array();
    // A slot that keeps its contents is being appended to, and must not be copied for each item.
    Array grown(DType::UInt8,
                {keep > 0 && bytes > 0 ? std::max(bytes, capacity + capacity / 2) : bytes});
    std::copy_n(memory.data(), keep, grown.data());
    memory = std::move(grown);
  }
  needed = std::max(needed, bytes);
  return memory.data();
}

void Slots::review() {
  spares_.clear();
  for (auto& [memory, needed] : slots_) {
    if (is_oversized(memory.size(), std::exchange(needed, 0))) give_back(memory);
  }
}

}  // namespace tw::runtime
