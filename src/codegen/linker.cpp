#include "codegen/linker.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lld/Common/CommonLinkerContext.h>
#include <lld/Common/Driver.h>
#include <sys/mman.h>
#include <unistd.h>

#include <future>
#include <mutex>

#include "support/busy.h"
#include "support/text.h"
#include "tilewright/error.h"

LLD_HAS_DRIVER(elf)

/// Stands in for `lld::fatal`, which would end the process. See cmake/Compiler.cmake.
[[noreturn, gnu::visibility("hidden")]] void throw_fatal_link_error(const llvm::Twine& message) asm(
    "__wrap__ZN3lld5fatalERKN4llvm5TwineE");

void throw_fatal_link_error(const llvm::Twine& message) {
  throw tw::Error("linking failed: " + message.str());
}

namespace tw {
namespace {

std::string path_of(const Descriptor& file) {
  return fmt::format("/proc/self/fd/{}", file.number());
}

void call_lld(const std::vector<std::string>& arguments, const std::string& output) {
  static std::mutex mutex;  // lld keeps global state.
  std::vector<const char*> words{"ld.lld", "-shared", "--threads=1", "-o", output.c_str()};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const std::scoped_lock lock(mutex);
  try {
    if (lld::lldMain(words, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode == 0) return;
  } catch (...) {
    lld::CommonLinkerContext::destroy();
    throw;
  }
  throw Error("linking failed: " + messages);
}

}  // namespace

LinkerInput::LinkerInput(std::string contents)
    : file_(memfd_create("tilewright", MFD_CLOEXEC), "the linker's input to memory") {
  const Array bytes = text_bytes(std::move(contents));
  file_.write({&bytes, 1});
}

std::string LinkerInput::path() const { return path_of(file_); }

std::string make_archive(std::span<const std::string> objects) {
  std::string archive = "!<arch>\n";
  for (std::size_t i = 0; i < objects.size(); ++i) {
    // The name, time, owner, group, mode and size.
    archive += fmt::format("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", fmt::format("{}.o/", i), 0, 0, 0,
                           644, objects[i].size());
    archive += objects[i];
    if (archive.size() % 2 != 0) archive += '\n';
  }
  return archive;
}

std::string run_linker(const std::vector<std::string>& arguments) {
  const Busy busy;  // A forked child would keep the pipe open, too.
  if (access("/proc/self/fd", F_OK) != 0) throw Error("linking a library needs /proc; mount it");
  // lld builds a regular file in a mapping of another beside it, but simply writes to a pipe.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_write_error("the linker's output");
  const Descriptor from(ends[0], "the linker's output");
  std::future<Array> output;  // It must outlive the other end, whose closing it waits for.
  {
    const Descriptor to(ends[1], "the linker's output");
    output = std::async(std::launch::async, [&] { return from.contents(); });
    call_lld(arguments, path_of(to));
  }
  return std::string(bytes_text(output.get()));
}

}  // namespace tw
