#include "driver/device_code.h"

#include <algorithm>

#include "ir/simplify.h"
#include "runtime/abi.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {

std::vector<bool> aligned_ports(const Action& action) {
  std::vector<bool> aligned;
  for (const auto* ports : {&action.inputs, &action.outputs}) {
    for (const Port& port : *ports) {
      aligned.push_back(
          can_prove(port.offset * size_of(port.type.dtype) % abi::device_alignment == 0));
    }
  }
  return aligned;
}

Kernel DeviceKernel::lower(const Action& action, const std::string& name, const Target& target) {
  gpu::LoweredKernel lowered =
      gpu::lower(state_of(action.kernel->schedule), name, target, aligned_ports(action));
  launches = std::move(lowered.launches);
  for (const gpu::Launch& launch : launches) {
    functions.push_back(gpu::write_function(launch, target.device));
  }
  return std::move(lowered.host);
}

bool DeviceKernel::may_fault() const {
  return std::ranges::any_of(
      functions, [](const gpu::DeviceFunction& function) { return !function.info.faults.empty(); });
}

std::string DeviceSource::loops() const {
  std::string result;
  for (const gpu::Launch& launch : launches) result += to_string(launch) + "\n";
  return result;
}

std::string DeviceSource::code() const {
  if (text.empty())
    throw InvalidInput("the model has no device code; compile it for opencl or cuda");
  return text;
}

DeviceSource add_device_code(const std::vector<DeviceKernel>& kernels, const Target& target,
                             Metadata& metadata, MemoryPlan& memory) {
  DeviceSource source;
  std::vector<gpu::DeviceFunction> functions;
  for (const DeviceKernel& kernel : kernels) {
    source.launches.insert(source.launches.end(), kernel.launches.begin(), kernel.launches.end());
    functions.insert(functions.end(), kernel.functions.begin(), kernel.functions.end());
  }
  gpu::DeviceImages built = gpu::build_images(functions, target);
  source.text = std::move(built.source);
  metadata.device = std::move(built.code);
  memory.on_device = true;
  for (std::string& image : built.images) memory.weights.push_back(text_bytes(std::move(image)));
  return source;
}

}  // namespace tw
