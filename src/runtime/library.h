#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "runtime/abi.h"
#include "runtime/metadata.h"
#include "tilewright/array.h"

namespace tw {
class Descriptor;
}

namespace tw::runtime {

class FileWatch;
class Regions;

struct DeviceProgram;
struct FileRange;
struct LibraryHeader;

/// A compiled library, validated and loaded. It is immutable, and any number of sessions share it.
/// Its constructors throw `InvalidModel` for a bad file, and `Unsupported` for one that is made for
/// another machine, before any of its code runs.
class Library {
 public:
  explicit Library(const std::string& path);

  /// Loads a copy of the file that the pieces make when joined.
  explicit Library(std::span<const Array> pieces);

  /// Loads a file that lies inside another. Its code is copied, and so are its weights unless they
  /// start on a page.
  explicit Library(const FileRange& range);

  const Metadata& metadata() const { return metadata_; }
  abi::Entry entry() const { return entry_; }

  /// Null if it hands nothing to plug-ins.
  const Regions* regions() const { return regions_.get(); }

  /// The whole file, mapped.
  const Array& bytes() const { return bytes_; }

  /// Throws `InvalidModel` if the file has been written to, and its code and bytes are now others.
  void check_unchanged() const;

  /// Null for a CPU. The first call opens the device, or throws `Unsupported`.
  const DeviceProgram* device_program() const;

 private:
  LibraryHeader validate();
  void open(const Descriptor& file);
  void open_copy();
  void open_range(const FileRange& range);

  std::string path_;
  std::shared_ptr<const FileWatch> watch_;  ///< Null for a copy in memory.
  Array bytes_;
  Metadata metadata_;
  std::shared_ptr<void> handle_;
  abi::Entry entry_ = nullptr;
  std::shared_ptr<const Regions> regions_;
  mutable std::mutex device_mutex_;
  mutable std::shared_ptr<const DeviceProgram> device_program_;
};

/// Validates a library for any target, and loads nothing.
Metadata read_metadata(const std::string& path);

}  // namespace tw::runtime
