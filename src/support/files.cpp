#include "support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <random>

#include "support/descriptor.h"
#include "support/source_files.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

constexpr int max_links = 40;

/// The name of a file that is not yet in place. For as long as it lives, the signals by which a
/// user ends a program wait.
class DraftName {
 public:
  explicit DraftName(const fs::path& folder)
      : path_(folder / (".tilewright-" + std::to_string(std::random_device{}()))) {
    sigset_t held;
    sigemptyset(&held);
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) sigaddset(&held, number);
    pthread_sigmask(SIG_BLOCK, &held, &mask_);
  }
  DraftName(const DraftName&) = delete;
  DraftName& operator=(const DraftName&) = delete;
  ~DraftName() {
    ::unlink(c_str());
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
  }

  const char* c_str() const { return path_.c_str(); }

 private:
  fs::path path_;
  sigset_t mask_{};
};

/// A file that vanishes with the process, or -1 where the file system has none. Naming it later
/// takes /proc.
int open_nameless(const fs::path& folder) {
  if (::access("/proc/self/fd", F_OK) != 0) return -1;
  return ::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
}

bool give_name(const Descriptor& file, const DraftName& name) {
  const std::string nameless = "/proc/self/fd/" + std::to_string(file.number());
  return ::linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

Array map_file(const std::string& path) { return Reading::map(Descriptor(path), path); }

Array read_file(const std::string& path) {
  const Descriptor file(path);
  Reading::note(path);
  return file.copy_of_contents();
}

std::string destination_of(const std::string& path) {
  std::error_code error;
  fs::path place = fs::absolute(path, error);
  // A link may lead to a file that does not exist yet.
  for (int i = 0; i < max_links && fs::is_symlink(place, error); ++i) {
    place = place.parent_path() / fs::read_symlink(place, error);
  }
  const fs::path folder = fs::canonical(place.parent_path(), error);
  return error ? place : folder / place.filename();
}

void check_spares(const std::string& path, const std::string& source) {
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored) && fs::equivalent(path, source, ignored)) {
    throw InvalidInput("writing " + printable(path) + " would replace " + printable(source) +
                       ", which the result is made from; choose another name");
  }
}

void write_file(const std::string& path, std::span<const Array> pieces,
                const std::function<void()>& confirm) {
  if (path.empty() || path.find('\0') != std::string::npos) {
    throw Error("cannot write " + quote(path) + ": that is not a file name");
  }
  struct stat old{};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    // Renaming would replace the device or the pipe itself.
    Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC), path).write(pieces);
    if (confirm) confirm();
    return;
  }

  const fs::path destination = destination_of(path);
  std::optional<DraftName> name;
  int number = open_nameless(destination.parent_path());
  if (number < 0) {
    name.emplace(destination.parent_path());
    number = ::open(name->c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  const Descriptor file(number, path);
  if (exists) ::fchmod(file.number(), old.st_mode & 0777);
  file.write(pieces);
  if (confirm) confirm();
  if (!name && !give_name(file, name.emplace(destination.parent_path()))) throw_write_error(path);
  if (std::rename(name->c_str(), destination.c_str()) != 0) throw_write_error(path);
}

}  // namespace tw
