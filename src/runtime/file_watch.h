#pragma once

#include <sys/stat.h>

#include <memory>

#include "support/descriptor.h"

namespace tw::runtime {

/// Tells whether a file that is mapped has been written to. Renaming, replacing or deleting the
/// file, or changing its permissions, leaves the mapping as it was and is no change.
class FileWatch {
 public:
  /// The file is a regular one, and not empty.
  explicit FileWatch(const Descriptor& file);
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;
  ~FileWatch();

  /// Whether the process has descriptors to spare, as each watch keeps one.
  static bool is_affordable(const Descriptor& file);

  /// Costs one `fstat`.
  bool has_changed() const;

 private:
  bool is_same_file(const struct stat& status) const;

  int number_;
  struct stat original_{};

  /// A private copy of the file's first byte, made to differ from it. Truncating a file discards
  /// such copies, which gives `cp -p` away even where the size and the time stay the same.
  std::shared_ptr<char> mark_;
  char marked_ = 0;
};

}  // namespace tw::runtime
