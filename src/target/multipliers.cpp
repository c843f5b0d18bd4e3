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
  };
}
// clang-format on

bool suits(const Multiplier& row, const Multiplication& job, Precision allowed) {
  if (row.m > job.max_rows || row.k > job.max_steps || (row.saturates() && !job.saturates))
    return false;
  if (is_float(job.weights)) {
    return is_float(row.sum) &&
           (row.precision == Precision::Full || (job.rounds && row.precision == allowed));
  }
  return !is_float(row.sum) && (row.weights == job.weights || row.weights == Int16);
}

}  // namespace

const Multiplier::Form* Multiplier::form_on(const Target& target, int columns) const {
  const auto has = [&](std::string_view feature) { return target.has(std::string(feature)); };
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
  const Multiplier* best = nullptr;
  double best_rate = 0;
  for (const Multiplier& row : multipliers()) {
    const double rate = suits(row, job, target.precision) ? row.rate_on(target) : 0;
    if (rate <= best_rate) continue;
    best = &row;
    best_rate = rate;
  }
  ensure(best != nullptr, "the target has no multiplier for a product");
  return *best;
}

}  // namespace tw
