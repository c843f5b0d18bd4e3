#include "runner/messages.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <sstream>
#include <utility>

#include "support/text.h"

namespace tw::runner {
namespace {

constexpr std::string_view marker = "tilewright-worker ";
constexpr int protocol_version = 1;
constexpr std::size_t max_line_bytes = 1 << 16;
constexpr std::int64_t max_part_bytes = std::int64_t{1} << 34;
constexpr std::size_t block_bytes = 1 << 16;

[[noreturn]] void reject() {
  throw Error("a message between the worker and its driver is damaged");
}

}  // namespace

Deadline seconds_from_now(double seconds) {
  const std::chrono::duration<double> time(std::min(seconds, 1e9));
  return Deadline::clock::now() + std::chrono::duration_cast<Deadline::duration>(time);
}

bool wait_for(int descriptor, short events, Deadline deadline) {
  for (;;) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now());
    pollfd watched{descriptor, events, 0};
    const int wait = static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 60'000));
    if (::poll(&watched, 1, wait) > 0) return true;
    if (wait == 0) return false;
  }
}

std::vector<Array> encode(const Message& message) {
  std::string line = std::string(marker) + std::to_string(protocol_version) + " " + message.kind +
                     " " + std::to_string(message.id);
  for (const Array& part : message.parts) line += " " + std::to_string(part.bytes());
  std::vector<Array> pieces{text_bytes(line + "\n")};
  pieces.insert(pieces.end(), message.parts.begin(), message.parts.end());
  return pieces;
}

std::optional<Message> MessageReader::next(Deadline deadline) {
  for (;;) {
    if (std::optional<Message> message = take()) return message;
    if (!wait_for(descriptor_, POLLIN, deadline)) return std::nullopt;
    const std::size_t held = buffer_.size();
    buffer_.resize(held + block_bytes);
    const ssize_t count = ::read(descriptor_, buffer_.data() + held, block_bytes);
    const bool may_retry = count < 0 && (errno == EINTR || errno == EAGAIN);
    buffer_.resize(held + std::max<ssize_t>(count, 0));
    if (count <= 0 && !may_retry) throw Disconnected("the worker has gone");
    // A stream that never pauses and holds no message must not outlast the deadline either.
    if (Deadline::clock::now() > deadline) return take();
  }
}

std::optional<Message> MessageReader::take() {
  const std::size_t start = buffer_.find(marker);
  buffer_.erase(0, std::min(start, buffer_.size() - (start == std::string::npos
                                                         ? std::min(buffer_.size(), marker.size())
                                                         : 0)));
  if (start == std::string::npos) return std::nullopt;
  const std::size_t end = buffer_.find('\n');
  if (std::min(end, buffer_.size()) > max_line_bytes) reject();
  if (end == std::string::npos) return std::nullopt;
  if (buffer_[end - 1] == '\r')
    throw Error("the runner must not use a terminal, which alters bytes");

  std::istringstream line(buffer_.substr(marker.size(), end - marker.size()));
  int version = 0;
  Message message;
  if (!(line >> version)) reject();
  if (version != protocol_version) {
    throw Error("the worker and its driver speak different versions of their protocol (" +
                std::to_string(version) + " and " + std::to_string(protocol_version) +
                "); install one release of Tilewright on both machines");
  }
  if (!(line >> message.kind >> message.id)) reject();
  std::vector<std::int64_t> sizes;
  std::size_t total = end + 1;
  for (std::int64_t size = 0; line >> size; total += size) {
    if (size < 0 || size > max_part_bytes) reject();
    sizes.push_back(size);
  }
  if (buffer_.size() < total) return std::nullopt;

  const auto whole = std::make_shared<std::string>(std::exchange(buffer_, buffer_.substr(total)));
  char* next = whole->data() + end + 1;
  for (const std::int64_t size : sizes) {
    message.parts.emplace_back(DType::UInt8, std::vector{size}, next, whole);
    next += size;
  }
  return message;
}

}  // namespace tw::runner
