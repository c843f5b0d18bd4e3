#include "offload/generate.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "support/files.h"
#include "support/split.h"
#include "support/temporary_folder.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

constexpr std::size_t max_message_bytes = 2000;

struct Sink : tw_code_sink {
  mutable std::vector<std::string> sources, objects;
};

/// Gives its exit status. All that it prints goes to the file `log`.
int run_program(std::vector<std::string> words, const std::string& log) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int problem =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) {
    throw Unsupported(fmt::format("its C source needs the compiler {} ({}); install gcc, or set CC",
                                  quote(words[0]), std::strerror(problem)));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

std::string compile_c(const std::string& source) {
  const TemporaryFolder folder;
  const char* chosen = std::getenv("CC");
  std::vector<std::string> words = split(chosen != nullptr ? chosen : "", ' ');
  if (words.empty()) words = {"cc"};
  words.insert(words.begin() + 1, {"-O2", "-fPIC"});
  words.insert(words.end(),
               {"-c", folder.write("region.c", source), "-o", folder.path("region.o")});
  if (run_program(words, folder.path("log")) != 0) {
    const Array log = map_file(folder.path("log"));
    throw Error(fmt::format("its C source does not compile:\n{}",
                            bytes_text(log).substr(0, max_message_bytes)));
  }
  return std::string(bytes_text(map_file(folder.path("region.o"))));
}

}  // namespace

std::vector<std::string> generate_objects(const runtime::Plugin& plugin, const std::string& region,
                                          const std::string& function, const Target& target) {
  const auto generate = plugin.functions->generate;
  if (generate == nullptr) return {};
  Sink sink{};
  sink.add_c_source = [](const tw_code_sink* self, const char* text) {
    static_cast<const Sink*>(self)->sources.emplace_back(text);
  };
  sink.add_object = [](const tw_code_sink* self, const void* bytes, std::size_t size) {
    static_cast<const Sink*>(self)->objects.emplace_back(static_cast<const char*>(bytes), size);
  };
  if (const char* problem =
          generate(region.c_str(), function.c_str(), to_string(target).c_str(), &sink))
    throw Error(printable(problem));
  for (const std::string& source : sink.sources) sink.objects.push_back(compile_c(source));
  if (sink.objects.empty() && plugin.functions->run == nullptr)
    throw Error("it gave no code for a region, and cannot run one");
  return std::move(sink.objects);
}

}  // namespace tw
