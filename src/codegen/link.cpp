#include "codegen/link.h"

#include <elf.h>
#include <fmt/format.h>
#include <lld/Common/Driver.h>

#include <cstring>
#include <mutex>

#include "codegen/codegen.h"
#include "runtime/abi.h"
#include "support/check.h"
#include "support/files.h"
#include "support/temporary_folder.h"
#include "support/text.h"

LLD_HAS_DRIVER(elf)

namespace tw {
namespace {

void run_linker(const std::vector<std::string>& arguments) {
  static std::mutex mutex;  // lld keeps global state.
  std::vector<const char*> words{"ld.lld", "-shared", "--threads=1"};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const std::scoped_lock lock(mutex);
  if (lld::lldMain(words, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0) {
    throw Error("linking failed: " + messages);
  }
}

template <class Header, class Change>
void edit(std::string& file, std::uint64_t offset, const Change& change) {
  Header header;
  std::memcpy(&header, &file[offset], sizeof header);
  change(header);
  std::memcpy(&file[offset], &header, sizeof header);
}

/// The stand-in for the weights is the last thing in memory. This makes its segment and its section
/// describe `size` bytes at the end of the file instead.
void point_past_end(std::string& file, std::uint64_t size) {
  Elf64_Ehdr elf;
  std::memcpy(&elf, file.data(), sizeof elf);
  std::uint64_t last = 0;
  for (int i = 0; i < elf.e_phnum; ++i) {
    const std::uint64_t offset = elf.e_phoff + i * sizeof(Elf64_Phdr);
    edit<Elf64_Phdr>(file, offset, [&](const Elf64_Phdr& segment) {
      if (segment.p_type == PT_LOAD) last = offset;
    });
  }
  std::uint64_t address = 0;
  edit<Elf64_Phdr>(file, last, [&](Elf64_Phdr& segment) {
    ensure(segment.p_memsz == 1, "the weights are not the last segment");
    address = segment.p_vaddr;
    segment.p_offset = file.size();
    segment.p_filesz = segment.p_memsz = size;
  });
  for (int i = 0; i < elf.e_shnum; ++i) {
    edit<Elf64_Shdr>(file, elf.e_shoff + i * sizeof(Elf64_Shdr), [&](Elf64_Shdr& section) {
      if (section.sh_addr != address) return;
      section.sh_offset = file.size();
      section.sh_size = size;
    });
  }
}

}  // namespace

std::vector<Array> link_library(std::span<const std::string> objects, std::string_view metadata,
                                std::span<const Array> weights, const Target& target) {
  const std::size_t page = target.is_arm() ? 65536 : 4096;
  const TemporaryFolder folder;  // lld reads and writes only files.
  const std::string data = folder.write("data.o", generate_data(metadata, target));

  // Naming the C library's math functions as a dependency takes only a library of that name.
  const std::string math = folder.path("math.so");
  run_linker(
      {"-soname", target.triple.ends_with("android") ? "libm.so" : "libm.so.6", data, "-o", math});

  const std::string script =
      fmt::format("SECTIONS {{ {0} ALIGN({1}) : {{ *({0}) }} }} INSERT AFTER .bss;",
                  abi::weights_section, page);
  std::vector<std::string> arguments{"-o",
                                     folder.path("model.so"),
                                     "-T",
                                     folder.write("script", script),
                                     "-z",
                                     fmt::format("max-page-size={}", page),
                                     "--hash-style=both",
                                     data,
                                     math};
  for (const std::string& object : objects) {
    arguments.push_back(folder.write(fmt::format("{}.o", arguments.size()), object));
  }
  run_linker(arguments);

  std::string file(bytes_text(map_file(folder.path("model.so"))));
  std::uint64_t size = 0;
  for (const Array& piece : weights) size += piece.bytes();
  if (size > 0) {
    file.resize((file.size() + page - 1) / page * page);
    point_past_end(file, size);
  }
  std::vector<Array> pieces{text_bytes(std::move(file))};
  pieces.insert(pieces.end(), weights.begin(), weights.end());
  return pieces;
}

}  // namespace tw
