#include "runtime/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <utility>

#include "runtime/cpu.h"
#include "runtime/device/device_session.h"
#include "runtime/file_range.h"
#include "runtime/file_watch.h"
#include "runtime/library_header.h"
#include "runtime/plugins/regions.h"
#include "support/busy.h"
#include "support/check.h"
#include "support/descriptor.h"
#include "support/files.h"
#include "support/spill.h"
#include "support/text.h"

namespace tw::runtime {
namespace {

void check_runs_here(const LibraryHeader& header) {
  const std::string built = "the library was compiled for " + quote(header.metadata.target) +
                            (header.metadata.targets.size() > 1 ? " and better CPUs" : "");
  const std::string remedy = "; compile it for the target that `tilewright-run doctor` prints here";
  if (header.architecture != host_architecture()) {
    throw Unsupported(built + " and holds " + std::string(header.architecture) +
                      " code, but this machine is " + std::string(host_architecture()) + remedy);
  }
  const std::vector<std::string> missing = missing_features(header.metadata.features);
  if (!missing.empty())
    throw Unsupported(built + ", but this CPU lacks " + printable(join(missing)) + remedy);
}

/// A path to the very file that was validated. `dlopen` returns an older library that had the same
/// path, and descriptor numbers are reused, so the file's identity is spelled in "./" and "/".
std::string unique_path(const Descriptor& file) {
  struct stat status{};
  ensure(fstat(file.number(), &status) == 0, "an open file has no status");
  std::string path = "/proc/self/fd/";
  for (const std::uint64_t word : {std::uint64_t{status.st_dev}, std::uint64_t{status.st_ino}}) {
    for (int bit = 0; bit < 64; ++bit) path += (word >> bit & 1) != 0 ? "./" : "/";
  }
  return path + std::to_string(file.number());
}

/// Whether the file's own pages can be executed. One that is loaded already may have been
/// overwritten since, which `dlopen` would not notice.
bool loads_in_place(const Descriptor& file) {
  struct stat status{};
  struct statvfs mount{};
  if (fstat(file.number(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
  if (fstatvfs(file.number(), &mount) != 0 || (mount.f_flag & ST_NOEXEC) != 0) return false;
  void* loaded = dlopen(unique_path(file).c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (loaded != nullptr) dlclose(loaded);
  return loaded == nullptr;
}

std::unique_ptr<Descriptor> memory_file(std::span<const Array> pieces) {
  std::size_t bytes = 0;
  for (const Array& piece : pieces) bytes += piece.bytes();
  auto file = bytes > max_unspilled_bytes ? spill_file(bytes) : nullptr;
  if (!file)
    file = std::make_unique<Descriptor>(memfd_create("tilewright", MFD_CLOEXEC),
                                        "a library to memory");
  file->write(pieces);
  return file;
}

}  // namespace

Library::Library(const std::string& path) : path_(path) {
  const Descriptor file(path);
  bytes_ = file.contents();
  with_context([&] { return path; },
               [&] {
                 const Busy busy;
                 validate();
                 if (!loads_in_place(file) || !FileWatch::is_affordable(file)) return open_copy();
                 watch_ = std::make_shared<FileWatch>(file);
                 open(file);
               });
}

Library::Library(std::span<const Array> pieces) {
  const std::unique_ptr<Descriptor> file = memory_file(pieces);
  bytes_ = file->contents();
  const Busy busy;
  validate();
  open(*file);
}

Library::Library(const FileRange& range) : path_("descriptor " + std::to_string(range.descriptor)) {
  with_context([&] { return path_; }, [&] { open_range(range); });
}

void Library::open_copy() {
  const std::unique_ptr<Descriptor> file = memory_file({&bytes_, 1});
  bytes_ = file->contents();
  open(*file);
}

/// `dlopen` takes only whole files. So it gets one with a hole for the weights, and the pages of
/// the real ones are then mapped over that.
void Library::open_range(const FileRange& range) {
  bytes_ = map_range(range);
  const Busy busy;
  const LibraryHeader header = validate();
  const Descriptor source(fcntl(range.descriptor, F_DUPFD_CLOEXEC, 0), "a second descriptor");
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  const std::int64_t code_bytes = range.length - std::ssize(header.weights);
  if (header.weights_address == 0 || header.weights_address % page != 0 ||
      (range.offset + code_bytes) % page != 0 || !FileWatch::is_affordable(source))
    return open_copy();
  watch_ = std::make_shared<FileWatch>(source);
  const Array code(DType::UInt8, {code_bytes}, bytes_.data());
  const std::unique_ptr<Descriptor> file = memory_file({&code, 1});
  if (ftruncate(file->number(), range.length) != 0) throw_write_error("a library to memory");
  open(*file);
  Dl_info loaded{};
  if (dladdr(reinterpret_cast<void*>(entry_), &loaded) == 0 ||
      mmap(static_cast<char*>(loaded.dli_fbase) + header.weights_address, header.weights.size(),
           PROT_READ, MAP_PRIVATE | MAP_FIXED, source.number(),
           range.offset + code_bytes) == MAP_FAILED)
    throw Error("cannot map the library's weights");
}

LibraryHeader Library::validate() {
  LibraryHeader header = read_library_header(bytes_text(bytes_));
  check_runs_here(header);
  metadata_ = std::exchange(header.metadata, {});
  return header;
}

void Library::open(const Descriptor& file) {
  const std::string path = unique_path(file);
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    std::string reason = dlerror();
    if (access("/proc/self/fd", F_OK) != 0) throw Error("loading a library needs /proc; mount it");
    if (reason.starts_with(path + ": ")) reason.erase(0, path.size() + 2);
    if (const bool for_android = metadata_.target.find("-linux-android") != std::string::npos;
        for_android != (host_system() == "android")) {
      throw Unsupported("the library was compiled for " + quote(metadata_.target) +
                        ", but this system is " + (for_android ? "not Android: " : "Android: ") +
                        reason);
    }
    throw InvalidModel("cannot load the library: " + reason);
  }
  handle_ = std::shared_ptr<void>(handle, [](void* loaded) {
    const Busy busy;
    dlclose(loaded);
  });
  const char* entry = metadata_.entry.empty() ? abi::entry_symbol : metadata_.entry.c_str();
  entry_ = reinterpret_cast<abi::Entry>(dlsym(handle, entry));
  if (entry_ == nullptr) throw InvalidModel("the library has no function " + quote(entry));
  if (!metadata_.regions.empty()) regions_ = std::make_shared<Regions>(metadata_.regions, handle);
}

void Library::check_unchanged() const {
  if (!watch_ || !watch_->has_changed()) return;
  throw InvalidModel(path_ +
                     ": the file has been written to since it was loaded; load it again. To "
                     "replace a library that is in use, rename the new file over it");
}

const DeviceProgram* Library::device_program() const {
  if (metadata_.device.kind.empty()) return nullptr;
  check_not_forked();
  const std::scoped_lock lock(device_mutex_);
  if (!device_program_) {
    check_unchanged();
    device_program_ = std::make_shared<DeviceProgram>(
        metadata_.device, read_library_header(bytes_text(bytes_)).weights);
  }
  return device_program_.get();
}

Metadata read_metadata(const std::string& path) {
  const Array bytes = map_file(path);
  return with_context([&] { return path; },
                      [&] { return read_library_header(bytes_text(bytes)).metadata; });
}

}  // namespace tw::runtime
