#pragma once

#include <span>
#include <string>

#include "tilewright/array.h"

namespace tw {

/// An open file, and the name that errors give it.
class Descriptor {
 public:
  /// Opens a file or a pipe for reading. Throws `InvalidInput` if that is impossible.
  explicit Descriptor(const std::string& path);

  /// Takes over `number`, which is the result of a call that opens a file for writing.
  Descriptor(int number, std::string name);

  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }

  /// All of its bytes, read-only and mapped where possible. They outlive the descriptor.
  Array contents() const;

  /// The same bytes, which no later change of the file affects.
  Array copy_of_contents() const;

  void write(std::span<const Array> pieces) const;

 private:
  /// In bytes, or -1 for a pipe. Throws `InvalidInput` for a folder or a device.
  std::int64_t size() const;
  Array read_to_end() const;

  int number_;
  std::string name_;
};

/// Reports `errno`, after a call failed that was to write the file `name`.
[[noreturn]] void throw_write_error(const std::string& name);

}  // namespace tw
