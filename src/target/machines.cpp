#include "target/machines.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "target/target.h"

namespace tw {
namespace {

/// Vectors go by feature and not by CPU, since a hypervisor or `-mattr` may turn the widest off.
struct VectorRow {
  std::string_view feature;
  int bytes, registers;
};

constexpr auto vector_rows = std::to_array<VectorRow>({
    {"avx512f", 64, 32},
    {"avx", 32, 16},
    {"neon", 16, 32},
});

struct CpuRow {
  /// How LLVM's names for the CPUs begin, or else a feature that they have, after a "+".
  std::vector<std::string_view> cpus;
  Machine machine;
};

/// The first row that matches applies.
std::vector<CpuRow> cpu_rows() {
  // Zen has pipes to spare for the additions, so `pmaddubsw` gains only from loading less.
  const std::pair<const std::string_view, double> spare_pipes{"pmaddwd", 1.9375};
  return {
      {{"znver4", "znver5"}, {.private_cache = {1024, 8}, .rates = {spare_pipes}}},
      {{"znver"}, {.private_cache = {512, 8}, .rates = {spare_pipes}}},

      {{"alderlake"}, {.first_cache = {48, 12}, .private_cache = {1280, 10}}},
      {{"raptorlake"}, {.first_cache = {48, 12}, .private_cache = {2048, 16}}},

      // Intel's cores with AVX-512 are slow at broadcasts, and a server's mesh slows its memory.
      {{"icelake-client"},
       {.lines_per_broadcast = 3,
        .first_cache = {48, 12},
        .private_cache = {512, 8},
        .memory_bytes_per_cycle = 5}},
      {{"icelake-server", "tigerlake"},
       {.lines_per_broadcast = 3,
        .first_cache = {48, 12},
        .private_cache = {1280, 20},
        .memory_bytes_per_cycle = 5}},
      {{"sapphirerapids", "emeraldrapids", "graniterapids"},
       {.lines_per_broadcast = 3,
        .first_cache = {48, 12},
        .private_cache = {2048, 16},
        .memory_bytes_per_cycle = 5,
        .rates = {{"vdpbf16ps", 0.55}}}},
      {{"+avx512f"},
       {.lines_per_broadcast = 3, .private_cache = {1024, 16}, .memory_bytes_per_cycle = 5}},

      {{"neoverse", "cortex-x"}, {.private_cache = {1024, 8}}},
      {{"apple"},
       {.private_cache = {2048, 8}, .rates = {{"smmla", 4}, {"bfdot", 1}, {"bfmmla", 1}}}},
  };
}

struct GpuRow {
  DeviceKind device;
  int oldest_arch;
  Gpu gpu;
};

/// The first row that matches applies. A library also runs on later GPUs, so it takes no more
/// shared memory than any of them has.
constexpr auto gpu_rows = std::to_array<GpuRow>({
    {DeviceKind::Cuda, 90, {.multiprocessors = 132, .shared_bytes = 99 * 1024L}},
    {DeviceKind::Cuda, 86, {.shared_bytes = 99 * 1024L}},
    {DeviceKind::Cuda, 80, {.multiprocessors = 108, .shared_bytes = 99 * 1024L}},
    {DeviceKind::Cuda, 0, {.shared_bytes = 48 * 1024L}},
});

}  // namespace

Machine find_machine(const Target& target) {
  const auto matches = [&](std::string_view cpu) {
    return cpu.starts_with('+') ? target.has(std::string(cpu.substr(1)))
                                : target.cpu.starts_with(cpu);
  };
  const std::vector<CpuRow> rows = cpu_rows();
  const auto row = std::ranges::find_if(
      rows, [&](const CpuRow& one) { return std::ranges::any_of(one.cpus, matches); });
  Machine machine = row == rows.end() ? Machine() : row->machine;
  for (const VectorRow& vectors : vector_rows) {
    if (!target.has(std::string(vectors.feature))) continue;
    machine.vector_bytes = vectors.bytes;
    machine.vector_registers = vectors.registers;
    break;
  }
  return machine;
}

Gpu find_gpu(const Target& target) {
  for (const GpuRow& row : gpu_rows) {
    if (row.device == target.device && row.oldest_arch <= target.cuda_arch) return row.gpu;
  }
  return {};
}

}  // namespace tw
