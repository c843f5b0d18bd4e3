#include "driver/cache_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <tuple>

#include "support/files.h"
#include "support/parse_number.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

constexpr const char* limit_variable = "TILEWRIGHT_CACHE_LIMIT_MB";
constexpr std::uint32_t default_megabytes = 20'000;

fs::path find_folder() {
  // The XDG specification has a relative path ignored.
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", ""}, {"HOME", ".cache"}}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root == '/') return fs::path(root) / below / "tilewright/compiled";
  }
  throw Error("neither XDG_CACHE_HOME nor HOME names a folder");
}

std::uint64_t find_limit() {
  const char* setting = std::getenv(limit_variable);
  const std::optional<std::uint32_t> megabytes = setting == nullptr || *setting == '\0'
                                                     ? default_megabytes
                                                     : parse_number<std::uint32_t>(setting);
  if (!megabytes)
    throw Error(std::string(limit_variable) + " must be a whole number, not " + quote(setting));
  return std::uint64_t{*megabytes} * 1'000'000;
}

/// The time of access records a use, since a loaded library must keep its time of modification.
void note_use(const fs::path& file) {
  timespec times[2]{{}, {.tv_nsec = UTIME_OMIT}};
  ::clock_gettime(CLOCK_REALTIME, &times[0]);
  ::utimensat(AT_FDCWD, file.c_str(), times, AT_SYMLINK_NOFOLLOW);
}

}  // namespace

CacheFolder::CacheFolder() : path_(find_folder()), limit_(find_limit()) {
  fs::path made;
  for (const fs::path& part : path_) ::mkdir((made /= part).c_str(), 0700);
  const Descriptor folder(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), path_);
  struct stat status{};
  if (::fstat(folder.number(), &status) != 0 || status.st_uid != ::geteuid())
    throw Error(printable(path_.string()) + " belongs to another user");
  if ((status.st_mode & 077) != 0 && ::fchmod(folder.number(), 0700) != 0) throw_write_error(path_);
}

std::shared_ptr<const Descriptor> CacheFolder::open(const std::string& name) const {
  const fs::path path = path_of(name);
  const int number = ::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (number < 0) return nullptr;
  auto file = std::make_shared<const Descriptor>(number, path);
  struct stat status{};
  if (::fstat(number, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != ::geteuid() ||
      (status.st_mode & 022) != 0) {
    return nullptr;
  }
  note_use(path);
  return file;
}

void CacheFolder::write(const std::string& name, std::span<const Array> pieces,
                        const std::function<void()>& confirm) const {
  std::uint64_t bytes = 0;
  for (const Array& piece : pieces) bytes += piece.bytes();
  if (bytes > limit_) throw Error(std::string("it is larger than ") + limit_variable + " allows");
  std::error_code ignored;
  if (bytes > fs::space(path_, ignored).available / 2)
    throw Error("it would take over half of the room that is left for " +
                printable(path_.string()));
  const fs::path path = path_of(name);
  if (!fs::is_regular_file(fs::symlink_status(path, ignored))) fs::remove_all(path, ignored);
  write_file(path, pieces, confirm);
  ::chmod(path.c_str(), 0600);
  note_use(path);
}

void CacheFolder::trim() const {
  std::vector<std::tuple<std::time_t, long, std::uint64_t, fs::path>> files;
  std::error_code ignored;
  for (fs::directory_iterator file(path_, ignored), end; file != end; file.increment(ignored)) {
    struct stat status{};
    if (::lstat(file->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    files.emplace_back(status.st_atim.tv_sec, status.st_atim.tv_nsec, status.st_size, *file);
  }
  std::ranges::sort(files, std::greater());
  std::uint64_t total = 0;
  for (const auto& [seconds, nanoseconds, bytes, path] : files) {
    total += bytes;
    if (total > limit_) ::unlink(path.c_str());
  }
}

}  // namespace tw
