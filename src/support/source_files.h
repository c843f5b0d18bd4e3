// The files that a result comes from. It must not replace one, nor mix two versions of one.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/array.h"

namespace tw {

class Descriptor;

/// Copies share what is known of each file, and keep none of them mapped.
class SourceFiles {
 public:
  /// Throws `InvalidInput`, naming the file, if one was written to while it was mapped.
  void check_unchanged() const;

  /// Calls `action`, which reads from these files. A change of one is reported in place of the
  /// result, and in place of any error, which the change may well have caused.
  template <class Action>
  auto while_unchanged(const Action& action) const {
    std::optional<decltype(action())> result;
    try {
      result.emplace(action());
    } catch (const std::exception&) {
      check_unchanged();
      throw;
    }
    check_unchanged();
    return *std::move(result);
  }

  /// Throws `InvalidInput` if writing `path` would replace one of these files, or a shared library
  /// that the process has loaded, such as a plug-in.
  void check_spared_by(const std::string& path) const;

 private:
  friend class Reading;
  struct File;
  struct Mapping;

  std::vector<std::shared_ptr<File>> files_;
};

/// Notes the files that its thread reads through `map_file` and `read_file` for as long as it
/// lives, so that nothing has to be passed down to the readers. Readings nest.
class Reading {
 public:
  /// Is given the path of each file before it is read, and may throw.
  using Observer = std::function<void(const std::string&)>;

  explicit Reading(SourceFiles earlier = {}, Observer observer = {});
  Reading(const Reading&) = delete;
  Reading& operator=(const Reading&) = delete;
  ~Reading();

  const SourceFiles& files() const { return files_; }

  /// The bytes of `file`. Within a reading they stay readable even if the file is cut short.
  static Array map(const Descriptor& file, const std::string& path);

  /// For a file that is copied, and so may change afterwards.
  static void note(const std::string& path);

 private:
  static std::shared_ptr<SourceFiles::File> add(const std::string& path);

  SourceFiles files_;
  Observer observer_;
  Reading* outer_;
};

}  // namespace tw
