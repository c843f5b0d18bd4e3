#include "support/temporary_folder.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "support/text.h"
#include "tilewright/error.h"

namespace tw {

TemporaryFolder::TemporaryFolder() {
  std::error_code problem;
  path_ = std::filesystem::temp_directory_path(problem) / "tilewright-XXXXXX";
  if (problem || mkdtemp(path_.data()) == nullptr)
    throw Error("cannot make a temporary folder; set TMPDIR to a writable one");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(std::string_view name, std::string_view contents) const {
  std::ofstream file(path(name), std::ios::binary);
  if (!(file << contents).flush())
    throw Error("cannot write the temporary file " + quote(path(name)));
  return path(name);
}

}  // namespace tw
