#include "support/descriptor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

constexpr std::size_t max_unmapped_bytes = std::size_t{1} << 31;

std::string last_error() { return std::generic_category().message(errno); }

[[noreturn]] void throw_read_error(const std::string& name, const std::string& reason) {
  throw InvalidInput("cannot read " + name + ": " + reason);
}

}  // namespace

void throw_write_error(const std::string& name) {
  const std::string reason = last_error();
  throw Error("cannot write " + name + ": " + reason);
}

Descriptor::Descriptor(const std::string& path) : number_(-1), name_(path) {
  if (path.empty() || path.find('\0') != std::string::npos) {
    throw_read_error(quote(path), "that is not a file name");
  }
  number_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (number_ < 0) throw_read_error(name_, last_error());
}

Descriptor::Descriptor(int number, std::string name) : number_(number), name_(std::move(name)) {
  if (number_ < 0) throw_write_error(name_);
}

Descriptor::~Descriptor() { ::close(number_); }

std::int64_t Descriptor::size() const {
  struct stat status{};
  if (::fstat(number_, &status) != 0) throw_read_error(name_, last_error());
  if (S_ISDIR(status.st_mode)) throw_read_error(name_, "it is a folder, not a file");
  if (S_ISFIFO(status.st_mode)) return -1;
  if (!S_ISREG(status.st_mode)) throw_read_error(name_, "it is a device, not a file");
  return status.st_size;
}

Array Descriptor::contents() const {
  const std::int64_t size = this->size();
  void* data = size < 0 ? MAP_FAILED : ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, number_, 0);
  if (data == MAP_FAILED) return read_to_end();
  return {DType::UInt8, {size}, data, {data, [size](void* start) { ::munmap(start, size); }}};
}

Array Descriptor::copy_of_contents() const {
  size();
  return read_to_end();
}

Array Descriptor::read_to_end() const {
  std::string text;
  std::string block(std::size_t{1} << 16, '\0');
  while (const ssize_t count = ::read(number_, block.data(), block.size())) {
    if (count < 0 && errno != EINTR) throw_read_error(name_, last_error());
    if (count > 0) text.append(block, 0, count);
    if (text.size() > max_unmapped_bytes)
      throw_read_error(name_, "it has over 2 GiB, and is not mapped");
  }
  return text_bytes(std::move(text));
}

void Descriptor::write(std::span<const Array> pieces) const {
  for (const Array& piece : pieces) {
    for (std::size_t done = 0; done < piece.bytes();) {
      const ssize_t count = ::write(number_, piece.data() + done, piece.bytes() - done);
      if (count < 0 && errno != EINTR) throw_write_error(name_);
      if (count > 0) done += count;
    }
  }
}

}  // namespace tw
