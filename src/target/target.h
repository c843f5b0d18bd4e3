#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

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

/// The machine to compile for. `resolve_target` makes one.
struct Target {
  std::string triple;
  std::string cpu;
  std::set<std::string> features;  ///< All that are enabled, in LLVM's names.
  std::string attributes;          ///< What turns the features of `cpu` into `features`.

  /// Where the kernels run. For a GPU, the fields above describe the CPU that launches them.
  DeviceKind device = DeviceKind::Cpu;
  int cuda_arch = 0;  ///< 80 for sm_80.

  bool is_gpu() const { return device != DeviceKind::Cpu; }
  Target host() const { return {triple, cpu, features, attributes}; }

  bool is_arm() const { return !triple.starts_with("x86_64"); }
  bool has(const std::string& feature) const { return features.contains(feature); }

  /// Whether it is one of Intel's cores with AVX-512, or a generic target that may well be.
  bool is_like_xeon() const { return has("avx512f") && !cpu.starts_with("znver"); }

  int vector_bytes() const;
  int vector_registers() const;

  /// The bytes of the largest cache that a core does not share.
  std::int64_t private_cache() const;
};

constexpr int cache_line = 64;

std::string to_string(const Target& target);

}  // namespace tw
