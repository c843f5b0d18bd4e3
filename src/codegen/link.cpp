#include "codegen/link.h"

#include <elf.h>
#include <fmt/format.h>

#include <cstring>

#include "codegen/codegen.h"
#include "codegen/linker.h"
#include "runtime/abi.h"
#include "support/check.h"
#include "support/text.h"

namespace tw {
namespace {

/// The largest page of any system that the target stands for.
std::size_t page_bytes(const Target& target) {
  return target.is_arm() ? 65536 : target.triple.ends_with("android") ? 16384 : 4096;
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
                                std::string_view language, std::span<const Array> weights,
                                const Target& target) {
  const std::size_t page = page_bytes(target);
  const LinkerInput data(generate_data(metadata, language, target));
  const LinkerInput code(make_archive(objects));
  // Naming the C library's math functions as a dependency takes only a library of that name.
  const LinkerInput math(run_linker(
      {"-soname", target.triple.ends_with("android") ? "libm.so" : "libm.so.6", data.path()}));
  const LinkerInput script(
      fmt::format("SECTIONS {{ {0} ALIGN({1}) : {{ *({0}) }} }} INSERT AFTER .bss;",
                  abi::weights_section, page));
  std::string file =
      run_linker({"-T", script.path(), "-z", fmt::format("max-page-size={}", page),
                  "--hash-style=both", data.path(), math.path(), "--whole-archive", code.path()});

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
