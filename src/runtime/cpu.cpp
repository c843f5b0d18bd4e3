#include "runtime/cpu.h"

#include <algorithm>
#include <array>
#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#else
#error "Tilewright runs on x86-64 and AArch64"
#endif

namespace tw {
namespace {

/// The words of feature bits: CPUID leaves and registers on x86, and Linux's HWCAPs on AArch64.
enum Word : std::uint8_t {
  Ecx1,
  Ebx7,
  Ecx7,
  Edx7,
  Eax71,
  Edx71,
  EcxExtended,
  Hwcap,
  Hwcap2,
  WordCount
};

// The registers that the operating system must save, as bits of XCR0.
constexpr std::uint32_t ymm = 0x06;
constexpr std::uint32_t zmm = 0xE6;

struct Feature {
  std::string_view name;
  Word word;
  int bit;
  std::uint32_t state = 0;
};

// Those whose instructions LLVM may select for ordinary code.
constexpr auto features = std::to_array<Feature>({
    {"sse3", Ecx1, 0},
    {"ssse3", Ecx1, 9},
    {"sse4.1", Ecx1, 19},
    {"sse4.2", Ecx1, 20},
    {"sse4a", EcxExtended, 6},
    {"popcnt", Ecx1, 23},
    {"lzcnt", EcxExtended, 5},
    {"movbe", Ecx1, 22},
    {"bmi", Ebx7, 3},
    {"bmi2", Ebx7, 8},
    {"tbm", EcxExtended, 21},
    {"gfni", Ecx7, 8},
    {"avx", Ecx1, 28, ymm},
    {"avx2", Ebx7, 5, ymm},
    {"fma", Ecx1, 12, ymm},
    {"fma4", EcxExtended, 16, ymm},
    {"xop", EcxExtended, 11, ymm},
    {"f16c", Ecx1, 29, ymm},
    {"avxvnni", Eax71, 4, ymm},
    {"avxifma", Eax71, 23, ymm},
    {"avxvnniint8", Edx71, 4, ymm},
    {"avxneconvert", Edx71, 5, ymm},
    {"avx512f", Ebx7, 16, zmm},
    {"avx512cd", Ebx7, 28, zmm},
    {"avx512bw", Ebx7, 30, zmm},
    {"avx512dq", Ebx7, 17, zmm},
    {"avx512vl", Ebx7, 31, zmm},
    {"avx512ifma", Ebx7, 21, zmm},
    {"avx512vbmi", Ecx7, 1, zmm},
    {"avx512vbmi2", Ecx7, 6, zmm},
    {"avx512vnni", Ecx7, 11, zmm},
    {"avx512bitalg", Ecx7, 12, zmm},
    {"avx512vpopcntdq", Ecx7, 14, zmm},
    {"avx512bf16", Eax71, 5, zmm},
    {"avx512fp16", Edx7, 23, zmm},
    {"neon", Hwcap, 1},
    {"lse", Hwcap, 8},
    {"fullfp16", Hwcap, 10},
    {"rdm", Hwcap, 12},
    {"complxnum", Hwcap, 14},
    {"rcpc", Hwcap, 15},
    {"sha3", Hwcap, 17},
    {"dotprod", Hwcap, 20},
    {"sve", Hwcap, 22},
    {"fp16fml", Hwcap, 23},
    {"sve2", Hwcap2, 1},
    {"i8mm", Hwcap2, 13},
    {"bf16", Hwcap2, 14},
    {"cssc", Hwcap2, 34},
    {"mops", Hwcap2, 43},
});

struct Capabilities {
  std::array<std::uint64_t, WordCount> words{};
  std::uint32_t state = 0;
};

#if defined(__x86_64__)

constexpr std::string_view architecture = "x86_64";

Capabilities read_capabilities() {
  struct Registers {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  };
  const auto cpuid = [](unsigned leaf, unsigned subleaf) {
    Registers r;
    __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
    return r;
  };
  const Registers leaf7 = cpuid(7, 0);
  const Registers leaf71 = leaf7.eax > 0 ? cpuid(7, 1) : Registers();
  Capabilities result;
  result.words = {cpuid(1, 0).ecx,         leaf7.ebx, leaf7.ecx, leaf7.edx, leaf71.eax, leaf71.edx,
                  cpuid(0x80000001, 0).ecx};
  if ((result.words[Ecx1] & bit_OSXSAVE) != 0)
    asm volatile("xgetbv" : "=a"(result.state) : "c"(0) : "edx");
  return result;
}

#else

constexpr std::string_view architecture = "aarch64";

Capabilities read_capabilities() {
  Capabilities result;
  result.words[Hwcap] = getauxval(AT_HWCAP);
  result.words[Hwcap2] = getauxval(AT_HWCAP2);
  return result;
}

#endif

}  // namespace

std::string_view host_architecture() { return architecture; }

std::string_view host_system() {
#if defined(__ANDROID__)
  return "android";
#else
  return "gnu";
#endif
}

std::vector<std::string> host_features() {
  static const Capabilities host = read_capabilities();
  std::vector<std::string> names;
  for (const Feature& feature : features) {
    const bool present = (host.words[feature.word] >> feature.bit & 1) != 0;
    if (present && (host.state & feature.state) == feature.state) names.emplace_back(feature.name);
  }
  return names;
}

std::vector<std::string> missing_features(std::span<const std::string> needed) {
  const std::vector<std::string> present = host_features();
  std::vector<std::string> missing;
  for (const std::string& feature : needed) {
    if (std::ranges::find(present, feature) == present.end()) missing.push_back(feature);
  }
  return missing;
}

std::span<const std::string_view> detectable_features() {
  static constexpr auto names = [] {
    std::array<std::string_view, features.size()> result;
    for (std::size_t i = 0; i < features.size(); ++i) result[i] = features[i].name;
    return result;
  }();
  return names;
}

}  // namespace tw
