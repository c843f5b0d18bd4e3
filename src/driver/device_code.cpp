#include "driver/device_code.h"

#include <algorithm>

#include "codegen/gpu/float_routines.h"
#include "ir/simplify.h"
#include "lower/gpu/emulate_floats.h"
#include "lower/gpu/pack_arguments.h"
#include "runtime/abi.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// Operators use float64 on the way in many models that take and give none.
bool has_doubles(const Program& program) {
  const auto is_double = [](const Port& port) { return port.type.dtype == DType::Float64; };
  return std::ranges::any_of(program.body.inputs, is_double) ||
         std::ranges::any_of(program.body.outputs, is_double);
}

std::string weight_starts(const MemoryPlan& memory) {
  std::vector<std::int64_t> starts;
  for (const Home& home : memory.homes) {
    if (home.kind == Home::Kind::Weights) starts.push_back(home.index);
  }
  std::ranges::sort(starts);
  return {reinterpret_cast<const char*>(starts.data()), std::span(starts).size_bytes()};
}

}  // namespace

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

Kernel DeviceKernel::lower(const Action& action, const std::string& name, const Target& target,
                           const Program& program) {
  const ScheduleState& state = state_of(action.kernel->schedule);
  gpu::LoweredKernel lowered = gpu::pack_arguments(
      gpu::lower(state, name, target, aligned_ports(action)), state, target.device);
  launches = std::move(lowered.launches);
  const std::vector<gpu::Launch> written = target.device == DeviceKind::OpenCl
                                               ? gpu::emulate_floats(launches, has_doubles(program))
                                               : launches;
  for (const gpu::Launch& launch : written) {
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
  const bool is_opencl = target.device == DeviceKind::OpenCl;
  if (is_opencl && !functions.empty()) {
    std::string callers;
    for (const gpu::DeviceFunction& function : functions) callers += function.text;
    functions[0].text.insert(0, gpu::float_routines_for(callers));
  }
  gpu::DeviceImages built = gpu::build_images(functions, target);
  if (is_opencl)
    built.code.image_bytes.push_back(std::ssize(built.images.emplace_back(weight_starts(memory))));
  source.text = std::move(built.source);
  metadata.device = std::move(built.code);
  memory.on_device = true;
  for (std::string& image : built.images) memory.weights.push_back(text_bytes(std::move(image)));
  return source;
}

}  // namespace tw
