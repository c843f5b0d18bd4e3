#include "runtime/library_header.h"

#include <elf.h>

#include <cstring>
#include <filesystem>
#include <string>

#include "runtime/abi.h"
#include "support/files.h"
#include "support/source_files.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {
namespace {

[[noreturn]] void damaged(const std::string& why) {
  throw InvalidModel("the library is damaged: " + why + "; compile or copy it again");
}

[[noreturn]] void foreign() {
  throw InvalidModel("this is not a library made by `tilewright compile`");
}

std::string_view slice(std::string_view file, std::uint64_t offset, std::uint64_t size) {
  if (offset > file.size() || size > file.size() - offset) {
    throw InvalidModel("the library is truncated: its contents run past its " +
                       std::to_string(file.size()) + " bytes; compile or copy it again");
  }
  return file.substr(offset, size);
}

template <class Record>
std::vector<Record> read_table(std::string_view file, std::uint64_t offset, std::size_t count) {
  const std::string_view bytes = slice(file, offset, count * sizeof(Record));
  std::vector<Record> records(count);
  bytes.copy(reinterpret_cast<char*>(records.data()), bytes.size());
  return records;
}

void check_segments(std::string_view file, const Elf64_Ehdr& header) {
  const auto segments = read_table<Elf64_Phdr>(file, header.e_phoff, header.e_phnum);
  std::uint64_t end = 0;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_filesz > 0) slice(file, segment.p_offset, segment.p_filesz);
    if (segment.p_type != PT_LOAD) continue;
    if (segment.p_filesz > segment.p_memsz || segment.p_vaddr < end ||
        __builtin_add_overflow(segment.p_vaddr, segment.p_memsz, &end)) {
      damaged("its segments overlap");
    }
  }
  for (const Elf64_Phdr& dynamic : segments) {
    if (dynamic.p_type != PT_DYNAMIC) continue;
    for (const Elf64_Phdr& load : segments) {
      if (load.p_type == PT_LOAD && dynamic.p_offset >= load.p_offset &&
          dynamic.p_offset + dynamic.p_filesz <= load.p_offset + load.p_filesz &&
          dynamic.p_vaddr - load.p_vaddr == dynamic.p_offset - load.p_offset) {
        return;
      }
    }
  }
  damaged("its dynamic segment is not loaded");
}

/// Checks every section, and returns the contents of the `wanted` one, or nothing.
std::string_view find_section(std::string_view file, const Elf64_Ehdr& header,
                              std::string_view wanted) {
  const auto sections = read_table<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  if (header.e_shstrndx >= sections.size()) foreign();
  const Elf64_Shdr& name_table = sections[header.e_shstrndx];
  const std::string_view names = slice(file, name_table.sh_offset, name_table.sh_size);
  std::string_view found;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type == SHT_NOBITS || section.sh_size == 0) continue;
    const std::string_view contents = slice(file, section.sh_offset, section.sh_size);
    if (section.sh_name >= names.size()) damaged("a section has no name");
    const std::string_view name = names.substr(section.sh_name);
    if (name.substr(0, name.find('\0')) == wanted) found = contents;
  }
  return found;
}

std::string_view find_metadata(std::string_view file, const Elf64_Ehdr& header) {
  const std::string_view metadata = find_section(file, header, abi::metadata_section);
  if (metadata.empty()) foreign();
  return metadata.substr(0, metadata.find('\0'));
}

std::uint64_t find_weights_address(std::string_view file, const Elf64_Ehdr& header,
                                   std::string_view weights) {
  bool starts_at_zero = false;
  for (const Elf64_Phdr& segment : read_table<Elf64_Phdr>(file, header.e_phoff, header.e_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    if (starts_at_zero && segment.p_flags == PF_R && segment.p_filesz == weights.size() &&
        segment.p_offset + segment.p_filesz == file.size() &&
        file.data() + segment.p_offset == weights.data())
      return segment.p_vaddr;
    starts_at_zero = starts_at_zero || segment.p_vaddr == 0;
  }
  return 0;
}

}  // namespace

bool is_elf(std::string_view bytes) { return bytes.starts_with(ELFMAG); }

bool is_library_file(const std::string& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  const Reading reading;  // The file may be cut short just now.
  return is_elf(bytes_text(map_file(path)));
}

std::string_view library_section(std::string_view bytes, std::string_view name) {
  return find_section(bytes, read_table<Elf64_Ehdr>(bytes, 0, 1)[0], name);
}

LibraryHeader read_library_header(std::string_view bytes) {
  if (bytes.empty()) throw InvalidModel("the file is empty");
  if (!is_elf(bytes)) foreign();
  const Elf64_Ehdr header = read_table<Elf64_Ehdr>(bytes, 0, 1)[0];
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
      header.e_type != ET_DYN || header.e_phentsize != sizeof(Elf64_Phdr) ||
      header.e_shentsize != sizeof(Elf64_Shdr) ||
      (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64)) {
    foreign();
  }
  check_segments(bytes, header);
  const std::string_view weights = find_section(bytes, header, abi::weights_section);
  return {header.e_machine == EM_X86_64 ? "x86_64" : "aarch64",
          parse_metadata(find_metadata(bytes, header)), weights,
          find_weights_address(bytes, header, weights)};
}

}  // namespace tw::runtime
