#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "target/machines.h"

namespace tw {

enum class DeviceKind : std::uint8_t { Cpu, OpenCl, Cuda };

/// "cpu", "opencl" or "cuda".
std::string device_name(DeviceKind device);

/// A target string, taken apart. An empty `triple` means this machine's, and so does an empty `cpu`
/// unless the triple is given.
struct TargetRequest {
  std::string triple;
  std::string cpu;
  std::vector<std::string> attributes;  ///< Such as "+neon" or "-avx512f".
  std::vector<std::string> libs;
  DeviceKind device = DeviceKind::Cpu;
  int cuda_arch = 0;
};

/// Throws `InvalidInput` at anything that it does not understand.
TargetRequest parse_target(std::string_view text);

/// The type to which products may round `Float32` operands, where the target gains by it.
enum class Precision : std::uint8_t { Full, Tf32, Float16, BFloat16 };

/// An empty name is `Full`. Throws `InvalidInput` at an unknown one.
Precision parse_precision(std::string_view name);

/// The machine to compile for. `resolve_target` makes one.
struct Target {
  std::string triple;
  std::string cpu;
  std::set<std::string> features;  ///< All that are enabled, in LLVM's names.
  std::string attributes;          ///< What turns the features of `cpu` into `features`.

  /// Where the kernels run. For a GPU, the fields above describe the CPU that launches them.
  DeviceKind device = DeviceKind::Cpu;
  int cuda_arch = 0;  ///< 80 for sm_80.

  Precision precision = Precision::Full;

  Machine machine;
  Gpu gpu;

  bool is_gpu() const { return device != DeviceKind::Cpu; }
  Target host() const {
    return {.triple = triple,
            .cpu = cpu,
            .features = features,
            .attributes = attributes,
            .machine = machine};
  }

  // For the tables and the code generator. A schedule asks for numbers instead.
  bool is_arm() const { return !triple.starts_with("x86_64"); }
  bool has(const std::string& feature) const { return features.contains(feature); }

  int vector_bytes() const { return machine.vector_bytes; }
  int vector_registers() const { return machine.vector_registers; }
  std::int64_t private_cache() const { return machine.private_cache.bytes(); }
};

/// A target string that gives the same target, but for its precision.
std::string to_string(const Target& target);

/// The same with the precision, which is all that a tuning record depends on.
std::string record_name(const Target& target);

/// How closely a kind such as "cpu" or "arm" describes `target`: from 0 for "any" to 2, or -1 if
/// `target` is not of that kind. Throws `InvalidInput` at an unknown kind.
int specificity(const std::string& kind, const Target& target);

}  // namespace tw
