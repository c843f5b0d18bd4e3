#pragma once

#include <array>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/device/device.h"
#include "tilewright/array.h"

namespace tw::runtime {

/// Memory on a device, which must outlive it.
struct DeviceBuffer {
  std::shared_ptr<const void> owner;
  DeviceAddress address = 0;
  std::int64_t bytes = 0;
  std::int64_t needed = 0;  ///< The most that a run has used since the last review.
};

DeviceBuffer allocate_on(Device& device, std::int64_t bytes);

/// A library's kernels and weights on a device. All its sessions share them.
struct DeviceProgram {
  /// `section` holds the weights, and then the images of `code`, which must outlive this.
  DeviceProgram(const DeviceCode& code, std::string_view section);

  const DeviceCode& code;
  std::unique_ptr<Device> device;
  DeviceBuffer weights;
  std::unordered_map<std::string_view, std::size_t> launches;  ///< By name.
};

/// What a kernel has reported, as `abi::Context::fail` takes it.
struct DeviceFault {
  const char* message = nullptr;  ///< Null if all went well.
  std::array<std::int64_t, 2> values{};
};

/// The device memory of one session, and the services that a run has of the device.
class DeviceSession {
 public:
  explicit DeviceSession(const DeviceProgram& program) : program_(program) {}

  Device& device() const { return *program_.device; }
  DeviceAddress weights() const { return program_.weights.address; }

  // Each array may be in the host's memory or the device's. Kernels use the latter in place where
  // it is aligned, and an output must also be `apart` from the inputs.
  DeviceAddress input(std::size_t index, const Array& array);
  DeviceAddress output(std::size_t index, const Array& array, bool apart);

  /// Waits for the run, and moves each output to its array.
  void deliver(std::span<const Array> outputs);

  // As in `abi::Context`.
  DeviceAddress reserve(std::size_t slot, std::int64_t bytes, std::int64_t keep);
  DeviceFault launch(const char* name, const std::int64_t* values);

  /// As `Slots::review`.
  void review_memory();

 private:
  DeviceAddress grow(std::vector<DeviceBuffer>& buffers, std::size_t index, std::int64_t bytes,
                     std::int64_t keep = 0) const;

  const DeviceProgram& program_;
  std::vector<DeviceBuffer> inputs_, outputs_, slots_, fault_;
  std::vector<DeviceAddress> results_;  ///< Where each output of this run is being written.
};

}  // namespace tw::runtime
