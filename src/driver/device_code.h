// The part of a library that runs on a GPU.
#pragma once

#include <string>
#include <vector>

#include "codegen/gpu/source.h"
#include "driver/memory_plan.h"

namespace tw {

/// For each input of an action, and then each output, whether vectors can be moved to and from it.
std::vector<bool> aligned_ports(const Action& action);

/// The launches of one kernel.
struct DeviceKernel {
  std::vector<gpu::Launch> launches;
  std::vector<gpu::DeviceFunction> functions;

  /// Fills them in, and gives the function on the host that starts them.
  Kernel lower(const Action& action, const std::string& name, const Target& target,
               const Program& program);
  bool may_fault() const;
};

/// What `Model::source` shows of them. It is empty for a CPU.
struct DeviceSource {
  std::vector<gpu::Launch> launches;
  std::string text;

  std::string loops() const;
  std::string code() const;
};

/// Moves the plan to the device, and appends the kernels' program to its weights. For OpenCL a
/// second image lists where each weight starts, so that the runtime can cut between them.
DeviceSource add_device_code(const std::vector<DeviceKernel>& kernels, const Target& target,
                             Metadata& metadata, MemoryPlan& memory);

}  // namespace tw
