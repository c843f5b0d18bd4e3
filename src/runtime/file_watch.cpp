#include "runtime/file_watch.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "tilewright/error.h"

namespace tw::runtime {

FileWatch::FileWatch(const Descriptor& file) {
  const auto expect = [](bool succeeded) {
    if (!succeeded) throw Error("cannot map the file: " + std::generic_category().message(errno));
  };
  expect(fstat(file.number(), &original_) == 0);
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.number(), 0);
  expect(page != MAP_FAILED);
  mark_.reset(static_cast<char*>(page), [](char* start) { munmap(start, 1); });
  marked_ = *mark_ = static_cast<char>(~*mark_);
  number_ = fcntl(file.number(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  expect(number_ >= 0);
}

FileWatch::~FileWatch() {
  struct stat status{};
  if (fstat(number_, &status) == 0 && is_same_file(status)) close(number_);
}

bool FileWatch::is_affordable(const Descriptor& file) {
  // A new descriptor has the lowest free number, so at least that many are in use.
  const int next = fcntl(file.number(), F_DUPFD_CLOEXEC, 0);
  if (next < 0) return false;
  close(next);
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) != 0 || next < limit.rlim_cur / 2;
}

bool FileWatch::is_same_file(const struct stat& status) const {
  return status.st_dev == original_.st_dev && status.st_ino == original_.st_ino;
}

bool FileWatch::has_changed() const {
  struct stat status{};
  // A program that turns into a daemon closes every descriptor, and its models must go on working.
  if (fstat(number_, &status) != 0 || !is_same_file(status)) return false;
  return status.st_size != original_.st_size || status.st_mtim.tv_sec != original_.st_mtim.tv_sec ||
         status.st_mtim.tv_nsec != original_.st_mtim.tv_nsec || *mark_ != marked_;
}

}  // namespace tw::runtime
