// What a worker and its driver say to each other. docs/runners.md has the protocol.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/array.h"
#include "tilewright/error.h"

namespace tw::runner {

using Deadline = std::chrono::steady_clock::time_point;

Deadline seconds_from_now(double seconds);

struct Message {
  std::string kind;
  std::int64_t id = 0;       ///< An answer has that of its request.
  std::vector<Array> parts;  ///< Of bytes.
};

/// The other side has gone.
class Disconnected : public Error {
 public:
  using Error::Error;
};

/// A line that gives the sizes of the parts, and then the parts.
std::vector<Array> encode(const Message& message);

/// Skips whatever lies between messages, such as a login's greeting.
class MessageReader {
 public:
  explicit MessageReader(int descriptor) : descriptor_(descriptor) {}

  /// Gives nothing at the deadline, and can then be called again. Throws `Disconnected` at the end
  /// of the stream, and `Error` at a message that is malformed or of another version.
  std::optional<Message> next(Deadline deadline);

 private:
  std::optional<Message> take();

  int descriptor_;
  std::string buffer_;
};

/// Whether the descriptor became ready for these `poll` events in time.
bool wait_for(int descriptor, short events, Deadline deadline);

}  // namespace tw::runner
