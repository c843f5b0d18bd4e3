#include "target/multipliers.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "support/check.h"
#include "support/dtype.h"
#include "support/suggest.h"
#include "tilewright/error.h"

namespace tw {
namespace {

using enum DType;

// clang-format off
std::vector<Multiplier> multiplier_rows() {
  return {
      // x86
      {.name = "mulps", .data = Float32, .weights = Float32, .sum = Float32,
       .rate = 0.5, .accumulates = false,
       .forms = {{4, {"sse2"}}, {8, {"avx"}}}},
      {.name = "fma", .data = Float32, .weights = Float32, .sum = Float32,
       .forms = {{4, {"fma"}}, {8, {"fma"}}, {16, {"avx512f"}}}},
      {.name = "pmaddwd", .data = Int16, .weights = Int16, .sum = Int32, .k = 2,
       .rate = 1.5, .accumulates = false,
       .forms = {{4, {"sse2"}, "llvm.x86.sse2.pmadd.wd"},
                 {8, {"avx2"}, "llvm.x86.avx2.pmadd.wd"},
                 {16, {"avx512bw"}, "llvm.x86.avx512.pmaddw.d.512"}}},
      // SSSE3 has it too, but its gain is known only for cores with AVX2.
      {.name = "pmaddubsw", .data = UInt8, .weights = Int8, .sum = Int32, .k = 4,
       .rate = 2, .accumulates = false, .finished_by = "pmaddwd",
       .forms = {{4, {"avx2"}, "llvm.x86.ssse3.pmadd.ub.sw.128"},
                 {8, {"avx2"}, "llvm.x86.avx2.pmadd.ub.sw"},
                 {16, {"avx512bw"}, "llvm.x86.avx512.pmaddubs.w.512"}}},
      {.name = "vpdpwssd", .data = Int16, .weights = Int16, .sum = Int32, .k = 2, .rate = 2,
       .forms = {{4, {"avxvnni"}, "llvm.x86.avx512.vpdpwssd.128"},
                 {4, {"avx512vnni", "avx512vl"}, "llvm.x86.avx512.vpdpwssd.128"},
                 {8, {"avxvnni"}, "llvm.x86.avx512.vpdpwssd.256"},
                 {8, {"avx512vnni", "avx512vl"}, "llvm.x86.avx512.vpdpwssd.256"},
                 {16, {"avx512vnni"}, "llvm.x86.avx512.vpdpwssd.512"}}},
      {.name = "vpdpbusd", .data = UInt8, .weights = Int8, .sum = Int32, .k = 4, .rate = 4,
       .forms = {{4, {"avxvnni"}, "llvm.x86.avx512.vpdpbusd.128"},
                 {4, {"avx512vnni", "avx512vl"}, "llvm.x86.avx512.vpdpbusd.128"},
                 {8, {"avxvnni"}, "llvm.x86.avx512.vpdpbusd.256"},
                 {8, {"avx512vnni", "avx512vl"}, "llvm.x86.avx512.vpdpbusd.256"},
                 {16, {"avx512vnni"}, "llvm.x86.avx512.vpdpbusd.512"}}},
      {.name = "vdpbf16ps", .data = BFloat16, .weights = BFloat16, .sum = Float32, .k = 2,
       .rate = 2, .precision = Precision::BFloat16,
       .forms = {{4, {"avx512bf16", "avx512vl"}, "llvm.x86.avx512bf16.dpbf16ps.128"},
                 {8, {"avx512bf16", "avx512vl"}, "llvm.x86.avx512bf16.dpbf16ps.256"},
                 {16, {"avx512bf16"}, "llvm.x86.avx512bf16.dpbf16ps.512"}}},

      // Arm
      {.name = "fmla", .data = Float32, .weights = Float32, .sum = Float32,
       .forms = {{4, {"neon"}}}},
      {.name = "smlal", .data = Int16, .weights = Int16, .sum = Int32,
       .forms = {{4, {"neon"}}}},
      {.name = "sdot", .data = Int8, .weights = Int8, .sum = Int32, .k = 4, .rate = 4,
       .forms = {{4, {"dotprod"}, "llvm.aarch64.neon.sdot"}}},
      {.name = "smmla", .data = Int8, .weights = Int8, .sum = Int32, .m = 2, .k = 8,
       .rate = 8, .weights_first = true,
       .forms = {{2, {"i8mm"}, "llvm.aarch64.neon.smmla"}}},
      {.name = "bfdot", .data = BFloat16, .weights = BFloat16, .sum = Float32, .k = 2,
       .rate = 2, .precision = Precision::BFloat16,
       .forms = {{4, {"bf16"}, "llvm.aarch64.neon.bfdot"}}},
      {.name = "bfmmla", .data = BFloat16, .weights = BFloat16, .sum = Float32, .m = 2, .k = 4,
       .rate = 4, .weights_first = true, .precision = Precision::BFloat16,
       .forms = {{2, {"bf16"}, "llvm.aarch64.neon.bfmmla"}}},

      // CUDA
      {.name = "mma.m16n8k16.f16", .data = Float16, .weights = Float16, .sum = Float32,
       .m = 16, .k = 16, .rate = 16, .precision = Precision::Float16, .by_warp = true,
       .forms = {{8, {"sm_80"}, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"}}},
      {.name = "mma.m16n8k16.bf16", .data = BFloat16, .weights = BFloat16, .sum = Float32,
       .m = 16, .k = 16, .rate = 16, .precision = Precision::BFloat16, .by_warp = true,
       .forms = {{8, {"sm_80"}, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"}}},
      {.name = "mma.m16n8k8.tf32", .data = Float32, .weights = Float32, .sum = Float32,
       .m = 16, .k = 8, .rate = 8, .precision = Precision::Tf32, .by_warp = true,
       .forms = {{8, {"sm_80"}, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"}}},
      {.name = "mma.m16n8k32.s8", .data = Int8, .weights = Int8, .sum = Int32,
       .m = 16, .k = 32, .rate = 32, .by_warp = true,
       .forms = {{8, {"sm_80"}, "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"}}},
      {.name = "mma.m16n8k32.u8", .data = UInt8, .weights = Int8, .sum = Int32,
       .m = 16, .k = 32, .rate = 32, .by_warp = true,
       .forms = {{8, {"sm_80"}, "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"}}},
      {.name = "mma.m16n8k8.f16", .data = Float16, .weights = Float16, .sum = Float32,
       .m = 16, .k = 8, .rate = 8, .precision = Precision::Float16, .by_warp = true,
       .forms = {{8, {"sm_75"}, "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"}}},
      {.name = "mma.m8n8k16.s8", .data = Int8, .weights = Int8, .sum = Int32,
       .m = 8, .k = 16, .rate = 16, .by_warp = true,
       .forms = {{8, {"sm_75"}, "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32"}}},
      {.name = "mma.m8n8k16.u8", .data = UInt8, .weights = Int8, .sum = Int32,
       .m = 8, .k = 16, .rate = 16, .by_warp = true,
       .forms = {{8, {"sm_75"}, "mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32"}}},
  };
}
// clang-format on

bool suits(const Multiplier& row, const Multiplication& job, Precision allowed) {
  if (row.by_warp || row.m > job.max_rows || row.k > job.max_steps ||
      (row.saturates() && !job.saturates)) {
    return false;
  }
  if (is_float(job.weights)) {
    return is_float(row.sum) &&
           (row.precision == Precision::Full || (job.rounds && row.precision == allowed));
  }
  return !is_float(row.sum) && (row.weights == job.weights || row.weights == Int16);
}

const Multiplier* fastest(const Target& target, const auto& is_fit) {
  const Multiplier* best = nullptr;
  double best_rate = 0;
  for (const Multiplier& row : multipliers()) {
    const double rate = is_fit(row) ? row.rate_on(target) : 0;
    if (rate <= best_rate) continue;
    best = &row;
    best_rate = rate;
  }
  return best;
}

}  // namespace

const Multiplier::Form* Multiplier::form_on(const Target& target, int columns) const {
  const auto has = [&](std::string_view feature) {
    if (!by_warp) return target.has(std::string(feature));
    return target.device == DeviceKind::Cuda &&
           target.cuda_arch >= std::stoi(std::string(feature.substr(feature.find('_') + 1)));
  };
  const Form* found = nullptr;
  for (const Form& form : forms) {
    if (!std::ranges::all_of(form.features, has)) continue;
    found = &form;
    if (form.n >= columns) break;
  }
  return found;
}

double Multiplier::rate_on(const Target& target) const {
  if (form_on(target) == nullptr) return 0;
  const auto own = target.machine.rates.find(name);
  return own == target.machine.rates.end() ? rate : own->second;
}

std::span<const Multiplier> multipliers() {
  static const std::vector<Multiplier> rows = multiplier_rows();
  return rows;
}

const Multiplier& multiplier_named(std::string_view name) {
  const std::span<const Multiplier> rows = multipliers();
  const auto found = std::ranges::find(rows, name, &Multiplier::name);
  if (found != rows.end()) return *found;
  std::vector<std::string> known;
  for (const Multiplier& row : rows) known.emplace_back(row.name);
  throw InvalidInput(
      fmt::format("unknown multiplier {:?}{}", name, did_you_mean(std::string(name), known)));
}

const Multiplier& fastest_multiplier(const Target& target, const Multiplication& job) {
  const Multiplier* best =
      fastest(target, [&](const Multiplier& row) { return suits(row, job, target.precision); });
  ensure(best != nullptr, "the target has no multiplier for a product");
  return *best;
}

const Multiplier* warp_multiplier(const Target& target, DType data) {
  return fastest(target, [&](const Multiplier& row) { return row.by_warp && row.data == data; });
}

DType operand_type(Precision precision) {
  if (precision == Precision::Float16) return Float16;
  return precision == Precision::BFloat16 ? BFloat16 : Float32;
}

}  // namespace tw
