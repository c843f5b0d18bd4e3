#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "runner/messages.h"

namespace tw::runner {

/// The patience that ssh and Ray need.
constexpr double seconds_to_connect = 60;

/// A worker, here or elsewhere, behind the standard input and output of a shell command.
class Connection {
 public:
  /// Starts the command and waits for its greeting. Throws `Error` if none comes in time, or before
  /// `gives_up` says so.
  Connection(const std::string& command, double patience,
             const std::function<bool()>& gives_up = {});
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { stop(); }

  /// How many requests it works on at once.
  int devices() const { return devices_; }

  /// Throws `Disconnected` if the worker has gone, has taken nothing for a minute, or is still
  /// taking it when `gives_up` says so.
  void send(const Message& message, const std::function<bool()>& gives_up = {}) const;

  /// As `MessageReader::next`. An error that the worker reports is thrown.
  std::optional<Message> receive(Deadline deadline);

 private:
  void start(const std::string& command);
  void stop();

  int socket_ = -1;
  pid_t process_ = -1;
  MessageReader reader_{-1};
  int devices_ = 1;
};

/// The text as one word of a shell command.
std::string shell_word(const std::string& text);

}  // namespace tw::runner
