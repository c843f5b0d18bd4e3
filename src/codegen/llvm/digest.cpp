#include "codegen/digest.h"

#include <link.h>
#include <llvm-c/blake3.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>

#include "support/version.h"

namespace tw {
namespace {

/// The notes of the loaded object that holds the code at `address`. Its build ID is among them.
std::string notes_around(std::uintptr_t address) {
  std::pair<std::uintptr_t, std::string> search{address, {}};
  const auto visit = [](dl_phdr_info* object, std::size_t, void* data) {
    auto& [wanted, notes] = *static_cast<decltype(search)*>(data);
    const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
    const auto holds_it = [&, wanted = wanted](const ElfW(Phdr) & segment) {
      return segment.p_type == PT_LOAD &&
             wanted - (object->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
    };
    if (std::ranges::none_of(segments, holds_it)) return 0;
    for (const ElfW(Phdr) & segment : segments) {
      if (segment.p_type != PT_NOTE) continue;
      notes.append(reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr),
                   segment.p_memsz);
    }
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  return search.second;
}

}  // namespace

std::string hash_bytes(std::span<const std::string_view> parts) {
  llvm::BLAKE3 hasher;
  for (const std::string_view part : parts) hasher.update(part);
  return llvm::toHex(hasher.final(), true);
}

std::string compiler_build() {
  return version + notes_around(reinterpret_cast<std::uintptr_t>(&notes_around)) +
         notes_around(reinterpret_cast<std::uintptr_t>(&llvm_blake3_version));
}

}  // namespace tw
