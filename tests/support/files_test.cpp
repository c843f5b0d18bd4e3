#include "support/files.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "common/scratch.h"
#include "common/throws.h"
#include "support/text.h"

namespace tw::testing {
namespace {

using ::testing::ElementsAre;

TEST(Files, PiecesAreJoinedAndReadBack) {
  const Scratch scratch;
  write_file(scratch.path("a"), std::array{text_bytes("one "), text_bytes(""), text_bytes("two")});
  EXPECT_EQ(read_text(scratch.path("a")), "one two");
  EXPECT_EQ(bytes_text(map_file(scratch.path("a"))), "one two");
  EXPECT_EQ(map_file(scratch.write("empty", "")).size(), 0);
}

TEST(Files, ReplacingAFileLeavesItsReadersTheOldBytes) {
  const Scratch scratch;
  const Array old = map_file(scratch.write("a", "old"));
  write_file(scratch.path("a"), std::array{text_bytes("new")});
  EXPECT_EQ(bytes_text(old), "old");
  EXPECT_EQ(read_text(scratch.path("a")), "new");
}

TEST(Files, WritingThroughALinkKeepsTheLink) {
  const Scratch scratch;
  std::filesystem::create_symlink(scratch.write("real", "old"), scratch.path("link"));
  write_file(scratch.path("link"), std::array{text_bytes("new")});
  EXPECT_TRUE(std::filesystem::is_symlink(scratch.path("link")));
  EXPECT_EQ(read_text(scratch.path("real")), "new");
}

TEST(Files, AFailedWriteKeepsTheOldFileAndLeavesNoOther) {
  const Scratch scratch;
  const std::string path = scratch.write("a", "old");
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tiny{4, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  EXPECT_ERROR(write_file(path, std::array{text_bytes("far too long")}), Error, path);
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(read_text(path), "old");
  EXPECT_THAT(scratch.names(), ElementsAre("a"));
}

TEST(FilesDeathTest, ASignalWhileWritingLeavesNoDraft) {
  const Scratch scratch;
  const std::string path = scratch.write("a", "old");
  const auto terminate = [] { std::raise(SIGTERM); };
  EXPECT_EXIT(write_file(path, std::array{text_bytes("new")}, terminate),
              ::testing::KilledBySignal(SIGTERM), "");
  EXPECT_THAT(scratch.names(), ElementsAre("a"));
}

TEST(Files, PipesAreWrittenAndReadInPlace) {
  const Scratch scratch;
  const std::string path = scratch.path("pipe");
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const std::string text(200000, 'x');
  const std::jthread writer([&] { write_file(path, std::array{text_bytes(text)}); });
  EXPECT_EQ(bytes_text(map_file(path)), text);
}

TEST(Files, ErrorsNameTheFileAndTheReason) {
  const Scratch scratch;
  EXPECT_ERROR(map_file(scratch.path("gone")), InvalidInput, "gone: No such file");
  EXPECT_ERROR(map_file(scratch.root()), InvalidInput, "it is a folder");
  EXPECT_ERROR(map_file("/dev/zero"), InvalidInput, "it is a device");
  EXPECT_ERROR(map_file(std::string("a\0b", 3)), InvalidInput, "not a file name");
  EXPECT_ERROR(write_file(scratch.path("no/folder"), {}), Error, "no/folder: No such file");
  EXPECT_ERROR(write_file(scratch.root(), {}), Error, "Is a directory");
}

}  // namespace
}  // namespace tw::testing
