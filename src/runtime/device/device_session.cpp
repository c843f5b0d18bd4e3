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

DeviceBuffer allocate_on(Device& device, std::int64_t bytes) {
  // Drivers refuse an empty buffer.
  const DeviceAddress address = device.allocate(std::max<std::int64_t>(bytes, 1));
  const auto release = [&device, address](const void*) { device.release(address); };
  return {std::shared_ptr<const void>(nullptr, release), address, bytes};
}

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
  with_context([] { return std::string("the weights"); },
               [&] {
                 weights = allocate_on(*device, std::ssize(section));
                 if (!section.empty())
                   device->upload(weights.address, section.data(), weights.bytes);
               });
  for (const LaunchInfo& launch : code.launches) launches.emplace(launch.name, launches.size());
}

DeviceAddress DeviceSession::grow(std::vector<DeviceBuffer>& buffers, std::size_t index,
                                  std::int64_t bytes, std::int64_t keep) const {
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
  DeviceBuffer grown = allocate_on(device(), std::max(bytes, buffer.bytes + buffer.bytes / 2));
  if (keep > 0) device().copy(grown.address, buffer.address, keep);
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
}

DeviceAddress DeviceSession::input(std::size_t index, const Array& array) {
  const auto bytes = static_cast<std::int64_t>(array.bytes());
  const bool is_there = bytes > 0 && device().holds(array.data());
  if (is_there && address_of(array) % abi::device_alignment == 0) return address_of(array);
  const DeviceAddress address = grow(inputs_, index, bytes);
  if (is_there) {
    device().copy(address, address_of(array), bytes);
  } else if (bytes > 0) {
    device().upload(address, array.data(), bytes);
  }
  return address;
}

DeviceAddress DeviceSession::output(std::size_t index, const Array& array, bool apart) {
  results_.resize(std::max(results_.size(), index + 1));
  const bool in_place = apart && array.bytes() > 0 && device().holds(array.data()) &&
                        address_of(array) % abi::device_alignment == 0;
  return results_[index] = in_place
                               ? address_of(array)
                               : grow(outputs_, index, static_cast<std::int64_t>(array.bytes()));
}

void DeviceSession::deliver(std::span<const Array> outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto bytes = static_cast<std::int64_t>(outputs[i].bytes());
    if (bytes == 0) continue;
    if (!device().holds(outputs[i].data())) {
      device().download(outputs[i].data(), results_[i], bytes);
    } else if (results_[i] != address_of(outputs[i])) {
      device().copy(address_of(outputs[i]), results_[i], bytes);
    }
  }
  device().finish();
}

DeviceAddress DeviceSession::reserve(std::size_t slot, std::int64_t bytes, std::int64_t keep) {
  return grow(slots_, slot, bytes, keep);
}

DeviceFault DeviceSession::launch(const char* name, const std::int64_t* values) {
  const std::size_t index = program_.launches.at(name);
  const LaunchInfo& info = program_.code.launches[index];
  const Grid grid{values[0], values[1], values[2]};
  if (std::ranges::min(grid) <= 0) return {};
  for (int axis = 0; axis < 3; ++axis) {
    check_limit(device(), info, "blocks along one axis", grid[axis], device().max_grid()[axis]);
  }
  std::vector<DeviceAddress> tensors(values + 3, values + 3 + info.tensors);
  std::array<std::int64_t, 3> fault{};
  if (!info.faults.empty()) {
    tensors.push_back(grow(fault_, 0, sizeof fault));
    device().upload(tensors.back(), &fault, sizeof fault);
  }
  device().launch(index, grid, tensors, std::span(values + 3 + info.tensors, info.scalars));
  if (!info.faults.empty()) device().download(&fault, tensors.back(), sizeof fault);
  if (fault[0] == 0) return {};
  return {info.faults.at(fault[0] - 1).c_str(), {fault[1], fault[2]}};
}

}  // namespace tw::runtime
