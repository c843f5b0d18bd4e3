// What the runtime needs of a GPU. opencl.cpp and cuda.cpp provide it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/metadata.h"

namespace tw::runtime {

/// A place in a device's memory, to which a byte offset can be added. It is never 0.
using DeviceAddress = std::uint64_t;

using Grid = std::array<std::int64_t, 3>;

/// Carries out one caller's work on a device, in order. Work may wait in it until `finish`,
/// `leave` or a transfer, so a later call may report its failure.
class Queue {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  // Sizes are positive. The host's memory is free again when these return.
  virtual void upload(DeviceAddress to, const void* from, std::int64_t bytes) = 0;
  virtual void download(void* to, DeviceAddress from, std::int64_t bytes) = 0;
  virtual void copy(DeviceAddress to, DeviceAddress from, std::int64_t bytes) = 0;

  /// Starts one of `DeviceCode::launches` on a grid that is not empty.
  virtual void launch(std::size_t index, const Grid& grid, std::span<const DeviceAddress> tensors,
                      std::span<const std::int64_t> scalars) = 0;

  /// Waits for all the work so far.
  virtual void finish() = 0;

  /// Begins a run, which follows all earlier ones. It goes to the caller's CUDA `stream`, if given.
  /// If not, one that `shares_memory` with the caller follows the work on the default stream.
  virtual void enter(std::optional<void*> /*stream*/, bool /*shares_memory*/) {}

  /// Ends a run, and waits for it unless it is on the caller's stream.
  virtual void leave() { finish(); }

  /// Gives back what no run has used since the last call.
  virtual void review() {}
};

/// Any thread may call. A failure, here or in a queue, throws `InvalidInput` if memory ran out, and
/// otherwise `Error`.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual std::string name() const = 0;

  /// Throws `Unsupported` if no image suits the device, or if a launch is beyond it.
  virtual void load(const DeviceCode& code, std::span<const std::string_view> images) = 0;

  /// Copies the weights to memory that lasts as long as the device. It follows `load`.
  virtual DeviceAddress store_weights(std::string_view weights) = 0;

  virtual DeviceAddress allocate(std::int64_t bytes) = 0;

  /// No queue may have work left that uses it.
  virtual void release(DeviceAddress address) noexcept = 0;

  /// Whether a caller's pointer is to this device's memory, and so is a `DeviceAddress`.
  virtual bool holds(const void* pointer) = 0;

  /// The most blocks along each axis.
  virtual Grid max_grid() const = 0;

  /// The device must outlive it.
  virtual std::shared_ptr<Queue> open_queue() = 0;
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
