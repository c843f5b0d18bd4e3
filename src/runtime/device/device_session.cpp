#include "runtime/device/device_session.h"

#include <algorithm>
#include <utility>

#include "runtime/abi.h"
#include "runtime/slots.h"
#include "support/check.h"

namespace tw::runtime {
namespace {

DeviceAddress address_of(const Array& array) {
  return reinterpret_cast<DeviceAddress>(array.data());
}

}  // namespace

DeviceProgram::DeviceProgram(const DeviceCode& code, std::string_view section) : code(code) {
  std::vector<std::string_view> images(code.image_bytes.size());
  for (std::size_t i = images.size(); i-- > 0;) {
    const auto bytes = static_cast<std::size_t>(code.image_bytes[i]);
    if (bytes > section.size()) throw InvalidModel("the library's device code is cut short");
    images[i] = section.substr(section.size() - bytes);
    section.remove_suffix(bytes);
  }
  if (images.empty()) throw InvalidModel("the library holds no device code");
  device = open_device(code.kind);
  device->load(code, images);
  weights = with_context([] { return std::string("the weights"); },
                         [&] { return device->store_weights(section); });
  for (const LaunchInfo& launch : code.launches) launches.emplace(launch.name, launches.size());
}

DeviceSession::DeviceSession(const DeviceProgram& program)
    : program_(program), queue_(program.device->open_queue()) {}

DeviceSession::~DeviceSession() {
  queue_.reset();  // It waits for a run that was left going.
  for (std::vector<DeviceBuffer>* buffers : {&inputs_, &outputs_, &slots_, &fault_})
    buffers->clear();
  for (const DeviceAddress address : dropped_) device().release(address);
}

bool DeviceSession::holds(const Array& array) const {
  return array.bytes() > 0 && device().holds(array.data());
}

DeviceBuffer DeviceSession::allocate(std::int64_t bytes) {
  free_dropped();
  // Drivers refuse an empty buffer.
  const DeviceAddress address = device().allocate(std::max<std::int64_t>(bytes, 1));
  const auto drop = [this, address](const void*) { dropped_.push_back(address); };
  return {std::shared_ptr<const void>(nullptr, drop), address, bytes};
}

void DeviceSession::free_dropped() {
  if (dropped_.empty()) return;
  queue_->finish();
  for (const DeviceAddress address : std::exchange(dropped_, {})) device().release(address);
}

void DeviceSession::enter(std::optional<void*> stream, std::span<const Array> inputs,
                          std::span<const Array> out) {
  free_dropped();
  checks_ = Checks::Passed;
  const auto is_there = [&](const Array& array) { return holds(array); };
  queue_->enter(stream, !stream && (std::ranges::any_of(inputs, is_there) ||
                                    std::ranges::any_of(out, is_there)));
}

DeviceAddress DeviceSession::grow(std::vector<DeviceBuffer>& buffers, std::size_t index,
                                  std::int64_t bytes, std::int64_t keep) {
  if (bytes < 0) throw InvalidInput("a tensor is too large");
  if (index >= buffers.size()) buffers.resize(index + 1);
  DeviceBuffer& buffer = buffers[index];
  if (buffer.address != 0 && bytes <= buffer.bytes) {
    buffer.needed = std::max(buffer.needed, bytes);
    return buffer.address;
  }
  keep = std::clamp<std::int64_t>(keep, 0, buffer.bytes);
  if (keep == 0) buffer = {};
  // A buffer that keeps its contents is being appended to, and must not be copied for each item.
  DeviceBuffer grown = allocate(std::max(bytes, buffer.bytes + buffer.bytes / 2));
  if (keep > 0) queue_->copy(grown.address, buffer.address, keep);
  buffer = std::move(grown);
  buffer.needed = bytes;
  return buffer.address;
}

void DeviceSession::review_memory() {
  for (std::vector<DeviceBuffer>* buffers : {&inputs_, &outputs_, &slots_}) {
    for (DeviceBuffer& buffer : *buffers) {
      if (is_oversized(buffer.bytes, std::exchange(buffer.needed, 0))) buffer = {};
    }
  }
  queue_->review();
  free_dropped();
}

DeviceAddress DeviceSession::fill(DeviceAddress address, const Array& array) {
  const auto bytes = static_cast<std::int64_t>(array.bytes());
  if (holds(array)) {
    queue_->copy(address, address_of(array), bytes);
  } else if (bytes > 0) {
    queue_->upload(address, array.data(), bytes);
  }
  return address;
}

DeviceAddress DeviceSession::input(std::size_t index, const Array& array) {
  if (holds(array) && address_of(array) % abi::device_alignment == 0) return address_of(array);
  return fill(grow(inputs_, index, static_cast<std::int64_t>(array.bytes())), array);
}

DeviceAddress DeviceSession::output(std::size_t index, const Array& array, bool apart, bool keeps) {
  results_.resize(std::max(results_.size(), index + 1));
  const bool in_place = apart && holds(array) && address_of(array) % abi::device_alignment == 0;
  if (in_place) return results_[index] = address_of(array);
  results_[index] = grow(outputs_, index, static_cast<std::int64_t>(array.bytes()));
  return keeps ? fill(results_[index], array) : results_[index];
}

void DeviceSession::deliver(std::span<const Array> outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto bytes = static_cast<std::int64_t>(outputs[i].bytes());
    if (bytes == 0) continue;
    if (!holds(outputs[i])) {
      queue_->download(outputs[i].data(), results_[i], bytes);
    } else if (results_[i] != address_of(outputs[i])) {
      queue_->copy(address_of(outputs[i]), results_[i], bytes);
    }
  }
  queue_->leave();
}

void DeviceSession::abandon() noexcept {
  for (const auto step : {&Queue::finish, &Queue::leave}) {
    try {
      (queue().*step)();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the run's own error says more.
    }
  }
}

DeviceAddress DeviceSession::reserve(std::size_t slot, std::int64_t bytes, std::int64_t keep) {
  return grow(slots_, slot, bytes, keep);
}

bool DeviceSession::has_failed_check() {
  if (checks_ == Checks::Unread) {
    std::array<std::int64_t, 3> fault{};
    queue_->download(&fault, fault_[0].address, sizeof fault);
    is_fault_clear_ = fault[0] == 0;
    checks_ = is_fault_clear_ ? Checks::Passed : Checks::Failed;
  }
  return checks_ == Checks::Failed;
}

DeviceFault DeviceSession::launch(const char* name, const std::int64_t* values) {
  const std::size_t index = program_.launches.at(name);
  const LaunchInfo& info = program_.code.launches[index];
  const Grid grid{values[0], values[1], values[2]};
  if (std::ranges::min(grid) <= 0) return {};
  for (int axis = 0; axis < 3; ++axis) {
    check_limit(device(), info, "blocks along one axis", grid[axis], device().max_grid()[axis]);
  }
  tensors_.assign(values + 3, values + 3 + info.tensors);
  std::array<std::int64_t, 3> fault{};
  if (!info.faults.empty()) {
    tensors_.push_back(grow(fault_, 0, sizeof fault));
    if (!std::exchange(is_fault_clear_, false) && checks_ != Checks::Unread)
      queue_->upload(tensors_.back(), &fault, sizeof fault);
  }
  queue_->launch(index, grid, tensors_, std::span(values + 3 + info.tensors, info.scalars));
  if (info.faults.empty()) return {};
  if (checks_ != Checks::Each) {
    checks_ = Checks::Unread;
    return {};
  }
  queue_->download(&fault, tensors_.back(), sizeof fault);
  is_fault_clear_ = fault[0] == 0;
  if (is_fault_clear_) return {};
  return {info.faults.at(fault[0] - 1).c_str(), {fault[1], fault[2]}};
}

}  // namespace tw::runtime
