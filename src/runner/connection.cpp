#include "runner/connection.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "support/text.h"

namespace tw::runner {
namespace {

constexpr int max_devices = 1024;
constexpr double seconds_to_listen = 60;

/// For a worker to end by itself once its input has, so that ssh and Ray can tidy up.
constexpr double seconds_to_end = 1;

}  // namespace

Connection::Connection(const std::string& command, double patience,
                       const std::function<bool()>& gives_up) {
  start(command);
  const std::string runner = "the runner " + quote(command);
  try {
    const Deadline deadline = seconds_from_now(patience);
    std::optional<Message> hello;
    while (!hello && Deadline::clock::now() < deadline && !(gives_up && gives_up())) {
      hello = receive(seconds_from_now(0.1));
    }
    if (!hello || hello->kind != "hello") {
      throw Error(runner + " did not answer in time; it must start `tilewright-run worker`");
    }
    devices_ = static_cast<int>(std::clamp<std::int64_t>(hello->id, 1, max_devices));
  } catch (const Disconnected&) {
    stop();
    throw Error(runner + " ended without an answer; it must start `tilewright-run worker`, and " +
                "cannot ask for a password");
  } catch (...) {
    stop();
    throw;
  }
}

void Connection::start(const std::string& command) {
  // Unlike a pipe, a socket can be written to without the risk of SIGPIPE.
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error("cannot start a worker: too many files are open");
  }
  // In a session of its own it is spared Ctrl-C, and can be killed with all that it has started.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  std::array<std::string, 3> words{"sh", "-c", command};
  const std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data(), nullptr};
  const int error =
      ::posix_spawnp(&process_, "sh", &actions, &attributes, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  ::close(ends[1]);
  socket_ = ends[0];
  reader_ = MessageReader(socket_);
  if (error == 0) return;
  ::close(socket_);
  throw Error("cannot start a worker: " + std::generic_category().message(error));
}

void Connection::stop() {
  ::shutdown(socket_, SHUT_WR);
  wait_for(socket_, POLLRDHUP, seconds_from_now(seconds_to_end));
  ::close(socket_);
  ::kill(-process_, SIGKILL);
  ::kill(process_, SIGKILL);
  while (::waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void Connection::send(const Message& message, const std::function<bool()>& gives_up) const {
  for (const Array& piece : encode(message)) {
    for (std::size_t done = 0; done < piece.bytes();) {
      const Deadline deadline = seconds_from_now(seconds_to_listen);
      while (!wait_for(socket_, POLLOUT, seconds_from_now(0.1))) {
        if (Deadline::clock::now() > deadline || (gives_up && gives_up()))
          throw Disconnected("the worker does not listen");
      }
      const ssize_t count =
          ::send(socket_, piece.data() + done, piece.bytes() - done, MSG_NOSIGNAL | MSG_DONTWAIT);
      if (count < 0 && errno != EINTR && errno != EAGAIN) throw Disconnected("the worker has gone");
      if (count > 0) done += count;
    }
  }
}

std::optional<Message> Connection::receive(Deadline deadline) {
  std::optional<Message> message = reader_.next(deadline);
  if (!message || message->kind != "error") return message;
  const std::string_view text = message->parts.empty() ? "" : bytes_text(message->parts[0]);
  throw Unsupported("on the runner: " + printable(text));
}

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

}  // namespace tw::runner
