// What LLVM knows about CPUs.
#include "codegen/llvm/machine.h"

#include <fmt/format.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/AArch64TargetParser.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>

#include <algorithm>

#include "codegen/codegen.h"
#include "codegen/gpu/nvrtc.h"
#include "runtime/cpu.h"
#include "support/busy.h"
#include "support/check.h"
#include "support/suggest.h"
#include "target/cuda_arch.h"

namespace tw {
namespace {

const llvm::Target& back_end(const std::string& triple) {
  [[maybe_unused]] static const bool ready = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    return true;
  }();
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  ensure(target != nullptr, problem);
  return *target;
}

std::string canonical_triple(const std::string& text) {
  const llvm::Triple triple(llvm::Triple::normalize(text));
  const bool arm = triple.getArch() == llvm::Triple::aarch64;
  if ((!arm && triple.getArch() != llvm::Triple::x86_64) || !triple.isOSLinux()) {
    throw InvalidInput(
        fmt::format("the triple {:?} is not supported; use x86_64-linux-gnu, "
                    "aarch64-linux-gnu or aarch64-linux-android",
                    text));
  }
  return fmt::format("{}-linux-{}", arm ? "aarch64" : "x86_64",
                     triple.isAndroid() ? "android" : "gnu");
}

template <class Table>
void expect_listed(std::string_view what, const std::string& name, const Table& table) {
  std::vector<std::string> known;
  for (const auto& row : table) known.emplace_back(row.Key);
  if (std::ranges::find(known, name) != known.end()) return;
  throw InvalidInput(fmt::format("unknown {} {:?}{}", what, name, did_you_mean(name, known)));
}

std::unique_ptr<llvm::MCSubtargetInfo> describe(const std::string& triple, const std::string& cpu,
                                                const std::string& attributes) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      back_end(triple).createMCSubtargetInfo(triple, cpu, attributes));
}

void check_cpu(const Target& target) {
  const auto own = describe(target.triple, "generic", "");
  const std::string other = target.is_arm() ? "x86_64-linux-gnu" : "aarch64-linux-gnu";
  if (!own->isCPUStringValid(target.cpu) &&
      describe(other, "generic", "")->isCPUStringValid(target.cpu)) {
    throw InvalidInput(fmt::format("the CPU {:?} needs -mtriple={}", target.cpu, other));
  }
  expect_listed(target.is_arm() ? "AArch64 CPU" : "x86 CPU", target.cpu,
                own->getAllProcessorDescriptions());
}

std::set<std::string> features_of(const Target& target) {
  const auto info = describe(target.triple, target.cpu, target.attributes);
  std::set<std::string> features;
  for (const auto& row : info->getAllProcessorFeatures()) {
    if (info->hasFeature(row.Value)) features.emplace(row.Key);
  }
  return features;
}

/// A hypervisor may hide a CPU's model or some of its features, so the features are what counts.
std::vector<std::string> host_attributes(const Target& target) {
  const std::set<std::string> implied = features_of(target);
  const std::vector<std::string> present = host_features();
  std::vector<std::string> attributes;
  for (const std::string& feature : present) {
    if (!implied.contains(feature)) attributes.push_back("+" + feature);
  }
  for (const std::string_view feature : detectable_features()) {
    if (implied.contains(std::string(feature)) && std::ranges::count(present, feature) == 0) {
      attributes.push_back(fmt::format("-{}", feature));
    }
  }
  return attributes;
}

void check_features(const Target& target, std::string_view text) {
  const bool is_usable =
      target.is_arm() ? target.has("neon")
                      : target.has("64bit") && target.has("64bit-mode") && target.has("sse2");
  if (!is_usable || target.has("16bit-mode") || target.has("32bit-mode") ||
      target.has("soft-float")) {
    throw InvalidInput(fmt::format("the target {:?} is not a 64-bit CPU with vectors", text));
  }
  if (target.has("avx512f") && !target.has("evex512"))
    throw InvalidInput("AVX-512 without 512-bit registers is not supported; add +evex512");
}

}  // namespace

Target resolve_target(std::string_view text, std::string_view precision) {
  const Busy busy;
  const TargetRequest request = parse_target(text);
  const std::string own_triple = fmt::format("{}-linux-gnu", host_architecture());
  Target target{canonical_triple(request.triple.empty() ? own_triple : request.triple),
                request.cpu};
  const bool is_host = request.cpu == "native" || (request.cpu.empty() && request.triple.empty());
  if (is_host && target.triple != own_triple) {
    throw InvalidInput(fmt::format("the CPU \"native\" cannot run {}", target.triple));
  }
  if (is_host) target.cpu = llvm::sys::getHostCPUName();
  if (target.cpu.empty() || target.cpu == "generic")
    target.cpu = target.is_arm() ? "generic" : "x86-64";
  target.cpu = llvm::AArch64::resolveCPUAlias(target.cpu).str();

  check_cpu(target);
  const auto tables = describe(target.triple, "generic", "");
  std::vector<std::string> attributes =
      is_host ? host_attributes(target) : std::vector<std::string>{};
  for (const std::string& attribute : request.attributes) {
    if (is_cuda_feature(attribute)) continue;
    expect_listed("CPU feature", attribute.substr(1), tables->getAllProcessorFeatures());
    attributes.push_back(attribute);
  }
  target.attributes = fmt::format("{}", fmt::join(attributes, ","));
  target.features = features_of(target);
  target.device = request.device;
  if (target.device == DeviceKind::Cuda) gpu::settle_cuda_arch(request, target);
  target.precision = parse_precision(precision);
  target.machine = find_machine(target);
  target.gpu = find_gpu(target);
  check_features(target, text);
  return target;
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target, bool optimize) {
  // Without a vendor, LLVM would miss "android", and use the register that Android reserves.
  const std::string triple = llvm::Triple::normalize(target.triple);
  // LLVM would split `vpdpwssd` in two to shorten its latency, which a tile's many sums hide.
  std::string attributes =
      target.is_arm() ? target.attributes : "+fast-dpwssd," + target.attributes;
  // LLVM's assembler takes AVX-512 to bring its registers, but its code generator does not.
  if (target.has("evex512")) attributes = "+evex512," + attributes;
  return std::unique_ptr<llvm::TargetMachine>(
      back_end(target.triple)
          .createTargetMachine(
              triple, target.cpu, attributes, {}, llvm::Reloc::PIC_, std::nullopt,
              optimize ? llvm::CodeGenOptLevel::Default : llvm::CodeGenOptLevel::None));
}

}  // namespace tw
