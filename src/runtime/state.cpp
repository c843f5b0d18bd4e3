#include "runtime/state.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <utility>

#include "runtime/device/device_session.h"
#include "support/check.h"
#include "support/text.h"

namespace tw::runtime {
namespace {

DeviceAddress on_device(void* address) { return std::bit_cast<DeviceAddress>(address); }

std::int64_t& value_of(const std::string& symbol, const Metadata& metadata,
                       std::span<std::int64_t> values) {
  return values[std::ranges::find(metadata.symbols, symbol) - metadata.symbols.begin()];
}

/// Binds the symbols in a tensor's declared shape. Returns the first axis that disagrees, if any.
std::optional<std::size_t> bind_shape(const StateInfo& info, std::span<const std::int64_t> shape,
                                      const Metadata& metadata, std::span<std::int64_t> values) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (const auto* symbol = std::get_if<std::string>(&info.shape[axis])) {
      std::int64_t& value = value_of(*symbol, metadata, values);
      if (value >= 0 && value != shape[axis]) return axis;
      value = shape[axis];
    } else if (std::get<std::int64_t>(info.shape[axis]) != shape[axis]) {
      return axis;
    }
  }
  return std::nullopt;
}

void fill(std::span<char> bytes, std::string_view pattern) {
  if (pattern.size() <= 1) {
    std::ranges::fill(bytes, pattern.empty() ? '\0' : pattern[0]);
    return;
  }
  for (std::size_t at = 0; at < bytes.size(); at += pattern.size()) {
    pattern.copy(&bytes[at], bytes.size() - at);
  }
}

std::int64_t bytes_of(DType type, std::span<const std::int64_t> shape) {
  std::int64_t bytes = size_of(type);
  for (const std::int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      throw InvalidInput("the shape " + shape_text(shape) + " is too large");
    }
  }
  return bytes;
}

}  // namespace

State::State(std::shared_ptr<const Library> library, std::shared_ptr<DeviceSession> device)
    : library_(std::move(library)), device_(std::move(device)) {
  for (std::vector<Buffer>& buffers : buffers_) buffers.resize(metadata().state.size());
}

/// The elements are lost. A buffer grows by half at least, so a growing tensor seldom allocates.
void State::resize(Buffer& buffer, const StateInfo& info, std::vector<std::int64_t> shape) const {
  with_context([&] { return "the state " + quote(info.name); },
               [&] {
                 const std::int64_t bytes = bytes_of(info.dtype, shape);
                 if (buffer.address == nullptr || bytes > buffer.capacity) {
                   const std::int64_t capacity = std::max(bytes, buffer.capacity / 2 * 3);
                   buffer = {};
                   if (device_) {
                     const DeviceBuffer memory = device_->allocate(capacity);
                     buffer = {memory.owner, std::bit_cast<void*>(memory.address), capacity};
                   } else {
                     const auto memory =
                         std::make_shared<Array>(DType::UInt8, std::vector{capacity});
                     buffer = {memory, memory->data(), capacity};
                   }
                 }
                 buffer.bytes = bytes;
               });
  buffer.shape = std::move(shape);
  buffer.is_initial = false;
}

void State::initialize(Buffer& buffer, const StateInfo& info,
                       std::span<std::int64_t> symbols) const {
  std::vector<std::int64_t> shape;
  for (const Dim& dim : info.start) {
    const auto* symbol = std::get_if<std::string>(&dim);
    shape.push_back(symbol ? value_of(*symbol, metadata(), symbols) : std::get<std::int64_t>(dim));
  }
  if (buffer.is_initial && buffer.shape == shape) return;
  resize(buffer, info, std::move(shape));
  const Array staged(DType::UInt8, {device_ ? buffer.bytes : 0});
  fill({device_ ? staged.data<char>() : static_cast<char*>(buffer.address),
        static_cast<std::size_t>(buffer.bytes)},
       info.initial);
  if (staged.size() > 0)
    device_->queue().upload(on_device(buffer.address), staged.data(), buffer.bytes);
  buffer.is_initial = true;
}

void State::copy(const Buffer& to, const Buffer& from) const {
  if (from.bytes == 0 || to.address == from.address) return;
  if (device_) {
    device_->queue().copy(on_device(to.address), on_device(from.address), from.bytes);
  } else {
    std::copy_n(static_cast<const char*>(from.address), from.bytes, static_cast<char*>(to.address));
  }
}

void State::copy_from(const State& other) {
  started_ = other.started_;
  if (!started_ || metadata().state.empty()) return;
  if (device_) other.device_->queue().finish();
  for (std::size_t i = 0; i < metadata().state.size(); ++i)
    resize(buffers_[current_][i], metadata().state[i], other.buffers_[other.current_][i].shape);
  for (std::size_t i = 0; i < metadata().state.size(); ++i)
    copy(buffers_[current_][i], other.buffers_[other.current_][i]);
  if (device_) device_->queue().finish();
}

void State::truncate(std::int64_t length) {
  const std::vector<StateInfo>& infos = metadata().state;
  if (infos.empty()) throw InvalidInput("the model has no state to cut back");
  for (std::size_t i = 0; i < infos.size(); ++i) {
    const std::int64_t axis = infos[i].appended_axis;
    const std::string refusal = "cannot cut the state " + quote(infos[i].name) + " back";
    if (axis < 0) throw InvalidInput(refusal + ", since a run does more than append to it");
    const std::int64_t held = started_ ? buffers_[current_][i].shape[axis] : 0;
    if (length < 0 || length > held) {
      throw InvalidInput(refusal + " to " + std::to_string(length) + " positions; it holds " +
                         std::to_string(held));
    }
  }
  for (std::size_t i = 0; started_ && i < infos.size(); ++i) {
    Buffer& buffer = buffers_[current_][i];
    buffer.shape[infos[i].appended_axis] = length;
    buffer.bytes = bytes_of(infos[i].dtype, buffer.shape);
  }
}

void State::lend(std::span<std::int64_t> symbols, std::vector<const void*>& addresses) {
  for (std::size_t i = 0; i < metadata().state.size(); ++i) {
    const StateInfo& info = metadata().state[i];
    Buffer& buffer = buffers_[current_][i];
    if (!started_) initialize(buffer, info, symbols);
    if (const auto axis = bind_shape(info, buffer.shape, metadata(), symbols)) {
      const auto& symbol = std::get<std::string>(info.shape[*axis]);
      throw InvalidInput("the size " + quote(symbol) + " is " +
                         std::to_string(value_of(symbol, metadata(), symbols)) +
                         " in this run, but " + std::to_string(buffer.shape[*axis]) +
                         " in the state " + quote(info.name) +
                         (started_ ? "; reset the state to change it" : ""));
    }
    addresses.push_back(buffer.address);
  }
  next_symbols_.assign(metadata().state.empty() ? 0 : symbols.size(), -1);
}

void* State::place_next(std::size_t index, const std::int64_t* sizes) {
  const StateInfo& info = metadata().state.at(index);
  std::vector<std::int64_t> shape(sizes, sizes + info.shape.size());
  if (bind_shape(info, shape, metadata(), next_symbols_)) {
    throw InvalidInput("the next value of the state " + quote(info.name) + " has shape " +
                       shape_text(shape) + ", but the model expects " + shape_text(info.shape));
  }
  Buffer& buffer = buffers_[1 - current_][index];
  const Buffer& current = buffers_[current_][index];
  if (info.appended_axis >= 0) buffer = current;
  resize(buffer, info, std::move(shape));
  if (info.appended_axis >= 0) copy(buffer, current);
  return buffer.address;
}

void State::advance() {
  for (std::size_t i = 0; i < metadata().state.size(); ++i) {
    if (metadata().state[i].appended_axis >= 0) buffers_[current_][i] = {};
  }
  current_ = 1 - current_;
  started_ = true;
}

}  // namespace tw::runtime
