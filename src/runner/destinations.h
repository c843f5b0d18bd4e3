#pragma once

#include <span>
#include <string>
#include <vector>

#include "support/source_files.h"

namespace tw::runner {

/// The files that a command is going to write. For as long as this lives, reading one of them
/// throws `UsageError`, so a command fails before it has done its work or written anything.
class Destinations {
 public:
  /// Calls `check`. Empty paths are left out.
  Destinations(const std::string& model, std::vector<std::string> paths);

  /// Throws `UsageError` if a path is also the model, or another of them, and `Error` if its folder
  /// is missing or read-only.
  static void check(const std::string& model, const std::vector<std::string>& paths);

  /// Writes nothing if a file that the command has read was changed meanwhile.
  void write(const std::string& path, std::span<const Array> pieces) const;
  void write(const std::string& path, std::string text) const;

 private:
  std::vector<std::string> paths_;
  Reading reading_;
};

}  // namespace tw::runner
