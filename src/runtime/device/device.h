// What the runtime needs of a GPU. opencl.cpp and cuda.cpp provide it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "runtime/metadata.h"

namespace tw::runtime {

/// A place in a device's memory, to which a byte offset can be added. It is never 0.
using DeviceAddress = std::uint64_t;

using Grid = std::array<std::int64_t, 3>;

/// A device with one queue, which carries out the calls in order. Any thread may call. A failure
/// throws `InvalidInput` if memory ran out, and otherwise `Error`.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual std::string name() const = 0;

  /// Takes the first image that suits. Throws `Unsupported` if a launch is beyond the device.
  virtual void load(const DeviceCode& code, std::span<const std::string_view> images) = 0;

  virtual DeviceAddress allocate(std::int64_t bytes) = 0;
  virtual void release(DeviceAddress address) noexcept = 0;

  /// Whether a caller's pointer is to this device's memory, and so is a `DeviceAddress`.
  virtual bool holds(const void* pointer) = 0;

  // Sizes are positive. The host's memory is free again when these return.
  virtual void upload(DeviceAddress to, const void* from, std::int64_t bytes) = 0;
  virtual void download(void* to, DeviceAddress from, std::int64_t bytes) = 0;
  virtual void copy(DeviceAddress to, DeviceAddress from, std::int64_t bytes) = 0;

  /// The most blocks along each axis.
  virtual Grid max_grid() const = 0;

  /// Starts one of `DeviceCode::launches` on a grid that is not empty.
  virtual void launch(std::size_t index, const Grid& grid, std::span<const DeviceAddress> tensors,
                      std::span<const std::int64_t> scalars) = 0;

  virtual void finish() = 0;
};

/// Opens the device of the kind "opencl" or "cuda" that TILEWRIGHT_DEVICE numbers, or else the
/// first. Throws `Unsupported` if there is no driver or no such device.
std::unique_ptr<Device> open_device(std::string_view kind);

/// Throws `Unsupported` in the child of a process that has opened a device, where drivers hang.
void check_not_forked();

// For the drivers.
std::unique_ptr<Device> open_opencl();
std::unique_ptr<Device> open_cuda();
std::size_t choose_device(std::string_view kind, std::size_t count);
void check_limit(const Device& device, const LaunchInfo& launch, std::string_view what,
                 std::int64_t needed, std::int64_t limit);

}  // namespace tw::runtime
