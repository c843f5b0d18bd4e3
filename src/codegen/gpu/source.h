// From launches to OpenCL C or CUDA C, and on to what a library holds.
#pragma once

#include <string>
#include <vector>

#include "lower/gpu/launch.h"
#include "runtime/metadata.h"

namespace tw::gpu {

/// One function of a device's program.
struct DeviceFunction {
  std::string text;
  LaunchInfo info;
  bool uses_doubles = false;
};

DeviceFunction write_function(const Launch& launch, DeviceKind dialect);

struct DeviceImages {
  DeviceCode code;
  std::string source;
  std::vector<std::string> images;  ///< As `DeviceCode::image_bytes` describes them.
};

/// Joins functions into a program. For CUDA it also compiles them, which needs NVRTC but no GPU.
DeviceImages build_images(const std::vector<DeviceFunction>& functions, const Target& target);

}  // namespace tw::gpu
