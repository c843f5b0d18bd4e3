#include "runtime/slots.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <utility>

namespace tw::runtime {
namespace {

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
  for (auto& [memory, needed] : slots_) {
    if (is_oversized(memory.size(), std::exchange(needed, 0))) give_back(memory);
  }
}

}  // namespace tw::runtime
