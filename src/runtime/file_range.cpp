#include "runtime/file_range.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "tilewright/error.h"

namespace tw::runtime {

Array map_range(const FileRange& range) {
  const auto& [descriptor, offset, length] = range;
  struct stat status{};
  if (fstat(descriptor, &status) != 0) throw InvalidInput("it is not open");
  if (!S_ISREG(status.st_mode)) throw InvalidInput("it is not a regular file");
  if (offset < 0 || length <= 0 || length > status.st_size - offset) {
    throw InvalidInput("the offset " + std::to_string(offset) + " and the length " +
                       std::to_string(length) + " give no range of its " +
                       std::to_string(status.st_size) + " bytes");
  }
  const std::int64_t before = offset % sysconf(_SC_PAGESIZE);
  const std::int64_t size = before + length;
  void* pages = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, offset - before);
  if (pages == MAP_FAILED)
    throw InvalidInput("cannot map it for reading: " + std::generic_category().message(errno));
  return {DType::UInt8,
          {length},
          static_cast<std::byte*>(pages) + before,
          {pages, [size](void* start) { munmap(start, size); }}};
}

}  // namespace tw::runtime
