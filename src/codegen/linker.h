#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/descriptor.h"

namespace tw {

/// An input of the linker, which reads only files. It lies in memory, so no disk can fill up.
class LinkerInput {
 public:
  explicit LinkerInput(std::string contents);
  std::string path() const;

 private:
  Descriptor file_;
};

/// The objects as one archive, which takes one descriptor however many they are.
std::string make_archive(std::span<const std::string> objects);

/// Runs lld in this process, and gives the shared library that it makes. Throws `Error`.
std::string run_linker(const std::vector<std::string>& arguments);

}  // namespace tw
