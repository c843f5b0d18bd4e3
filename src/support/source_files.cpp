#include "support/source_files.h"

#include <link.h>
#include <sys/stat.h>

#include <atomic>
#include <filesystem>
#include <tuple>
#include <utility>

#include "support/descriptor.h"
#include "support/fault_guard.h"
#include "support/files.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

thread_local Reading* current = nullptr;

auto version_of(const struct stat& status) {
  return std::tuple(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

/// Models are left out: they are loaded through descriptors, and may be replaced.
std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* library, std::size_t, void* list) {
    const std::string path = library->dlpi_name != nullptr ? library->dlpi_name : "";
    if (path.find('/') != std::string::npos && !path.starts_with("/proc/"))
      static_cast<std::vector<std::string>*>(list)->push_back(path);
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

}  // namespace

struct SourceFiles::File {
  std::string name;  ///< As it was given.
  std::string path;  ///< The same wherever the current folder or a link moves.
  std::weak_ptr<const Mapping> mapping;
  std::atomic<bool> had_changed{false};  ///< By the time that it was unmapped.
};

/// It holds no descriptor, since a model may have a file for each of thousands of tensors.
struct SourceFiles::Mapping {
  Mapping(std::shared_ptr<File> source, const struct stat& before, Array contents)
      : file(std::move(source)), status(before), bytes(std::move(contents)), guard(bytes) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { file->had_changed = has_changed(); }

  /// Removing a file, or renaming another over it, leaves its mapping as it was.
  bool has_changed() const {
    struct stat now{};
    return guard.has_faulted() ||
           (S_ISREG(status.st_mode) && ::stat(file->path.c_str(), &now) == 0 &&
            now.st_dev == status.st_dev && now.st_ino == status.st_ino &&
            version_of(now) != version_of(status));
  }

  std::shared_ptr<File> file;
  struct stat status;
  Array bytes;
  FaultGuard guard;
};

void SourceFiles::check_unchanged() const {
  for (const std::shared_ptr<File>& file : files_) {
    const std::shared_ptr<const Mapping> mapping = file->mapping.lock();
    if (mapping ? mapping->has_changed() : file->had_changed.load()) {
      throw InvalidInput(printable(file->name) +
                         " was changed while it was in use; read it again once it is complete");
    }
  }
}

void SourceFiles::check_spared_by(const std::string& path) const {
  std::vector<std::string> sources = loaded_libraries();
  for (const std::shared_ptr<File>& file : files_) sources.push_back(file->path);
  for (const std::string& source : sources) check_spares(path, source);
}

Reading::Reading(SourceFiles earlier, Observer observer)
    : files_(std::move(earlier)),
      observer_(std::move(observer)),
      outer_(std::exchange(current, this)) {}

Reading::~Reading() { current = outer_; }

std::shared_ptr<SourceFiles::File> Reading::add(const std::string& path) {
  auto file = std::make_shared<SourceFiles::File>();
  std::error_code ignored;
  file->name = path;
  file->path = std::filesystem::canonical(path, ignored);
  for (Reading* reading = current; reading != nullptr; reading = reading->outer_) {
    if (reading->observer_) reading->observer_(path);
    reading->files_.files_.push_back(file);
  }
  return file;
}

void Reading::note(const std::string& path) { add(path); }

Array Reading::map(const Descriptor& file, const std::string& path) {
  if (current == nullptr) return file.contents();
  struct stat status{};
  ::fstat(file.number(), &status);
  const auto mapping =
      std::make_shared<const SourceFiles::Mapping>(add(path), status, file.contents());
  mapping->file->mapping = mapping;
  return {DType::UInt8, mapping->bytes.shape(), mapping->bytes.data(), mapping};
}

}  // namespace tw
