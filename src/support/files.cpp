#include "support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <random>

#include "support/descriptor.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {

Array map_file(const std::string& path) { return Descriptor(path).contents(); }

void write_file(const std::string& path, std::span<const Array> pieces) {
  if (path.empty() || path.find('\0') != std::string::npos) {
    throw Error("cannot write " + quote(path) + ": that is not a file name");
  }
  struct stat old{};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    // Renaming would replace the device or the pipe itself.
    Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC), path).write(pieces);
    return;
  }

  std::error_code unresolved;
  std::filesystem::path destination = std::filesystem::canonical(path, unresolved);
  if (unresolved) destination = path;
  const std::filesystem::path draft =
      destination.parent_path() / (".tilewright-" + std::to_string(std::random_device{}()));
  const Descriptor file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), path);
  try {
    if (exists) ::fchmod(file.number(), old.st_mode & 0777);
    file.write(pieces);
    if (std::rename(draft.c_str(), destination.c_str()) != 0) throw_write_error(path);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

}  // namespace tw
