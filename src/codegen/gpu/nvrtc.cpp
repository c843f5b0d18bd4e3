#include "codegen/gpu/nvrtc.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "runtime/device/driver_library.h"
#include "support/check.h"

namespace tw::gpu {
namespace {

using Handle = void*;

std::vector<std::string> nvrtc_names() {
  std::vector<std::string> folders{""};
  for (const auto& [variable, inside] :
       {std::pair{"CUDA_HOME", "/lib64/"}, {"CUDA_PATH", "/lib64/"}, {"CONDA_PREFIX", "/lib/"}}) {
    if (const char* home = std::getenv(variable)) folders.push_back(std::string(home) + inside);
  }
  folders.emplace_back("/usr/local/cuda/lib64/");
  std::vector<std::string> names;
  for (const std::string& folder : folders) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) names.push_back(folder + name);
  }
  return names;
}

struct Nvrtc {
  runtime::DriverLibrary library{nvrtc_names(),
                                 "compiling for cuda needs NVRTC 12 or 13, from the CUDA toolkit"};
  int (*version)(int*, int*) = library["nvrtcVersion"];
  int (*arch_count)(int*) = library["nvrtcGetNumSupportedArchs"];
  int (*archs)(int*) = library["nvrtcGetSupportedArchs"];
  int (*create)(Handle*, const char*, const char*, int, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*destroy)(Handle*) = library["nvrtcDestroyProgram"];
  int (*compile)(Handle, int, const char* const*) = library["nvrtcCompileProgram"];

  /// One of the results that come as a size and then as bytes: "CUBIN", "PTX" or "ProgramLog".
  std::string fetch(Handle program, std::string_view what) const {
    int (*get_size)(Handle, std::size_t*) = library[fmt::format("nvrtcGet{}Size", what).c_str()];
    int (*get)(Handle, char*) = library[fmt::format("nvrtcGet{}", what).c_str()];
    std::size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    ensure(get(program, bytes.data()) == 0, "NVRTC withholds a result");
    return bytes;
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded;
  return loaded;
}

void check_arch(int arch) {
  int count = 0;
  nvrtc().arch_count(&count);
  std::vector<int> known(count);
  nvrtc().archs(known.data());
  if (std::ranges::count(known, arch) > 0) return;
  throw Unsupported(fmt::format("NVRTC {} cannot compile for sm_{}; it knows sm_{}",
                                nvrtc_version(), arch, fmt::join(known, ", sm_")));
}

}  // namespace

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  nvrtc().version(&major, &minor);
  return fmt::format("{}.{}", major, minor);
}

std::vector<std::string> compile_cuda(const std::string& source, int arch) {
  check_arch(arch);
  Handle program = nullptr;
  ensure(nvrtc().create(&program, source.c_str(), "model.cu", 0, nullptr, nullptr) == 0,
         "NVRTC refuses the source");
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, nvrtc().destroy);
  const std::string architecture = fmt::format("--gpu-architecture=sm_{}", arch);
  const std::array options{architecture.c_str(), "--disable-warnings"};
  if (nvrtc().compile(program, options.size(), options.data()) != 0) {
    const std::string log = nvrtc().fetch(program, "ProgramLog");
    throw Error("NVRTC failed:\n" + log.substr(0, log.find('\0')));
  }
  return {nvrtc().fetch(program, "CUBIN"), nvrtc().fetch(program, "PTX")};
}

}  // namespace tw::gpu
