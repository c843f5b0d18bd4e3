#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/device/device.h"
#include "tilewright/array.h"

namespace tw::runtime {

/// Memory of a `DeviceSession`, which must outlive it.
struct DeviceBuffer {
  std::shared_ptr<const void> owner;
  DeviceAddress address = 0;
  std::int64_t bytes = 0;
  std::int64_t needed = 0;  ///< The most that a run has used since the last review.
};

/// A library's kernels and weights on a device. All its sessions share them.
struct DeviceProgram {
  /// `section` holds the weights, and then the images of `code`, which must outlive this.
  DeviceProgram(const DeviceCode& code, std::string_view section);

  const DeviceCode& code;
  std::unique_ptr<Device> device;
  DeviceAddress weights = 0;
  std::unordered_map<std::string_view, std::size_t> launches;  ///< By name.
};

/// What a kernel has reported, as `abi::Context::fail` takes it.
struct DeviceFault {
  const char* message = nullptr;  ///< Null if all went well.
  std::array<std::int64_t, 2> values{};
};

/// The queue and the device memory of one session, and the services that a run has of the device.
class DeviceSession {
 public:
  explicit DeviceSession(const DeviceProgram& program);
  DeviceSession(const DeviceSession&) = delete;
  DeviceSession& operator=(const DeviceSession&) = delete;
  ~DeviceSession();

  Queue& queue() const { return *queue_; }
  DeviceAddress weights() const { return program_.weights; }

  /// Whether the array is in the device's memory.
  bool holds(const Array& array) const;

  /// It may be dropped while the queue has work for it, and is freed once that is done.
  DeviceBuffer allocate(std::int64_t bytes);

  /// Begins a run, which `deliver` or `abandon` ends. See `Queue::enter`.
  void enter(std::optional<void*> stream, std::span<const Array> inputs,
             std::span<const Array> out);

  // Each array may be in the host's memory or the device's. Kernels use the latter in place where
  // it is aligned, and an output must also be `apart` from the inputs. One that `keeps` its
  // elements starts with them wherever it is written.
  DeviceAddress input(std::size_t index, const Array& array);
  DeviceAddress output(std::size_t index, const Array& array, bool apart, bool keeps);

  /// Moves each output to its array.
  void deliver(std::span<const Array> outputs);

  /// Waits for what a failed run has started, since that may use the caller's memory.
  void abandon() noexcept;

  // As in `abi::Context`.
  DeviceAddress reserve(std::size_t slot, std::int64_t bytes, std::int64_t keep);
  DeviceFault launch(const char* name, const std::int64_t* values);

  /// A run begins with its checks deferred: `launch` neither waits for them nor reports a fault.
  void check_each_launch() { checks_ = Checks::Each; }

  /// Whether a deferred check has failed. It waits if any has been launched since the last call.
  bool has_failed_check();

  /// As `Slots::review`.
  void review_memory();

 private:
  enum class Checks : std::uint8_t { Passed, Unread, Failed, Each };

  Device& device() const { return *program_.device; }
  DeviceAddress grow(std::vector<DeviceBuffer>& buffers, std::size_t index, std::int64_t bytes,
                     std::int64_t keep = 0);
  DeviceAddress fill(DeviceAddress address, const Array& array);
  void free_dropped();

  const DeviceProgram& program_;
  std::shared_ptr<Queue> queue_;
  std::vector<DeviceAddress> dropped_;
  std::vector<DeviceBuffer> inputs_, outputs_, slots_, fault_;
  bool is_fault_clear_ = false;
  Checks checks_ = Checks::Passed;
  std::vector<DeviceAddress> results_;  ///< Where each output of this run is being written.
  std::vector<DeviceAddress> tensors_;  ///< Of the current launch.
};

}  // namespace tw::runtime
