#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw::testing {

/// A new folder that is removed with this object.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::string& root() const { return root_; }
  std::string path(std::string_view name) const;

  /// Writes a file and any folders above it, and returns its path.
  std::string write(std::string_view name, std::string_view contents) const;

  /// The names in the folder, sorted.
  std::vector<std::string> names() const;

 private:
  std::string root_;
};

std::string read_text(const std::string& path);

}  // namespace tw::testing
