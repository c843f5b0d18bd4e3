#include "runtime/library.h"

#include <elf.h>

#include <cstddef>
#include <filesystem>

#include "common/scratch.h"
#include "common/throws.h"
#include "runtime/cpu.h"
#include "runtime/library_header.h"

namespace tw::testing {
namespace {

using runtime::Library;

/// The sample library, with one text of its metadata replaced by another of the same length.
std::string edited(std::string_view before, std::string_view after) {
  std::string bytes = read_text(FORMAT1_LIBRARY);
  return bytes.replace(bytes.find(before), before.size(), after);
}

TEST(Library, DescribesItself) {
  const Metadata metadata = Library(FORMAT1_LIBRARY).metadata();
  ASSERT_EQ(metadata.inputs.size(), 2);
  EXPECT_EQ(metadata.inputs[0].shape, std::vector<Dim>{"n"});
  EXPECT_EQ(metadata.inputs[1].dtype, DType::Int64);
  EXPECT_EQ(metadata.outputs.at(1).name, "picked");
}

TEST(Library, EveryTruncationIsRefused) {
  const std::string bytes = read_text(FORMAT1_LIBRARY);
  for (std::size_t size = sizeof ELFMAG; size < bytes.size(); size += 7) {
    ASSERT_THROW(runtime::read_library_header(bytes.substr(0, size)), InvalidModel) << size;
  }
  const Scratch scratch;
  EXPECT_ERROR(Library(scratch.write("cut.so", bytes.substr(0, bytes.size() - 1))), InvalidModel,
               "cut.so: the library is truncated");
}

TEST(Library, OtherFilesAreRefused) {
  const Scratch scratch;
  EXPECT_ERROR(Library(scratch.write("a", "")), InvalidModel, "empty");
  EXPECT_ERROR(Library(scratch.write("b", "text")), InvalidModel, "not a library made by");
  EXPECT_ERROR(Library("/proc/self/exe"), InvalidModel, "not a library made by");
  EXPECT_ERROR(Library(scratch.write("c", edited("\"inputs\"", "\"inpots\""))), InvalidModel,
               "metadata is damaged");
}

TEST(Library, ANewerFormatAsksForAnUpgrade) {
  const Scratch scratch;
  EXPECT_ERROR(Library(scratch.write("a", edited("version\":1", "version\":9"))), Unsupported,
               "upgrade Tilewright");
}

TEST(Library, AnotherArchitectureIsRefusedButCanBeInspected) {
  const Scratch scratch;
  std::string bytes = read_text(FORMAT1_LIBRARY);
  const bool on_x86 = host_architecture() == "x86_64";
  bytes[offsetof(Elf64_Ehdr, e_machine)] = static_cast<char>(on_x86 ? EM_AARCH64 : EM_X86_64);
  const std::string path = scratch.write("a", bytes);
  EXPECT_ERROR(Library{path}, Unsupported, on_x86 ? "aarch64 code" : "x86_64 code");
  EXPECT_EQ(runtime::read_metadata(path).target, "llvm");
}

TEST(Library, AMissingFeatureIsNamed) {
  const Scratch scratch;
  const std::string bytes = edited(R"("llvm","features":[])", R"("","features":["zz"])");
  EXPECT_ERROR(Library(scratch.write("a", bytes)), Unsupported, "this CPU lacks zz");
}

TEST(Library, AReplacedFileLoadsAnewWhileTheOldOneIsOpen) {
  const Scratch scratch;
  const std::string path = scratch.write("a.so", read_text(FORMAT1_LIBRARY));
  const Library old(path);
  std::filesystem::rename(scratch.write("b.so", edited("picked", "chosen")), path);
  const Library fresh(path);
  EXPECT_EQ(fresh.metadata().outputs[1].name, "chosen");
  EXPECT_NE(fresh.entry(), old.entry());
}

TEST(Metadata, NamesThatAreNotTextSurvive) {
  const std::string odd("\xff\"\0\n", 4);
  const Metadata metadata{.symbols = {odd}, .inputs = {{odd, DType::BFloat16, {odd, 3}}}};
  const TensorInfo input = parse_metadata(serialize(metadata)).inputs.at(0);
  EXPECT_EQ(input.name, odd);
  EXPECT_EQ(input.dtype, DType::BFloat16);
  EXPECT_EQ(input.shape, (std::vector<Dim>{odd, 3}));
}

}  // namespace
}  // namespace tw::testing
