#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "support/descriptor.h"
#include "tilewright/array.h"

namespace tw {

/// The files of the compile cache. They are native code, so only their user may touch them. A file
/// appears whole or not at all, and is never changed, so processes need no lock.
class CacheFolder {
 public:
  /// $XDG_CACHE_HOME/tilewright/compiled. Throws `Error` if it cannot be made, or is someone
  /// else's.
  CacheFolder();

  std::filesystem::path path_of(const std::string& name) const { return path_ / name; }

  /// Null unless this is a regular file that nobody else can have written. It counts as a use.
  std::shared_ptr<const Descriptor> open(const std::string& name) const;

  /// Replaces any file of that name, unless `confirm` throws. Throws `Error` if there is no room.
  void write(const std::string& name, std::span<const Array> pieces,
             const std::function<void()>& confirm = {}) const;

  /// Removes the files that have gone unused the longest, until the rest are within the limit.
  void trim() const;

 private:
  std::filesystem::path path_;
  std::uint64_t limit_;  ///< In bytes.
};

}  // namespace tw
