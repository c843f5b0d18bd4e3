#include "codegen/gpu/nvrtc.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "runtime/device/cuda_driver.h"
#include "support/check.h"
#include "target/cuda_arch.h"

namespace tw::gpu {
namespace {

using Handle = void*;

constexpr int invalid_option = 5;

/// The oldest that current versions of NVRTC serve. Newer devices compile its PTX.
constexpr int default_cuda_arch = 75;

/// A driver loads nothing from an NVRTC of a later major version.
bool has_older_driver() try {
  return runtime::cuda::driver_version() < 13000;
} catch (const Unsupported&) {
  return false;
}

std::vector<std::string> nvrtc_names() {
  std::vector<std::string> folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    const char* home = std::getenv(variable);
    if (home == nullptr || *home == '\0') continue;
    for (const char* inside : {"/lib64/", "/lib/"}) folders.push_back(std::string(home) + inside);
  }
  folders.insert(folders.begin(), "");
  folders.emplace_back("/usr/local/cuda/lib64/");
  std::array files{"libnvrtc.so.13", "libnvrtc.so.12"};
  if (has_older_driver()) std::ranges::reverse(files);
  std::vector<std::string> names;
  for (const char* file : files) {
    for (const std::string& folder : folders) names.push_back(folder + file);
  }
  return names;
}

/// One of the results that come as a size and then as bytes.
struct Result {
  int (*size)(Handle, std::size_t*);
  int (*get)(Handle, char*);

  std::string operator()(Handle program) const {
    std::size_t count = 0;
    size(program, &count);
    std::string bytes(count, '\0');
    ensure(get(program, bytes.data()) == 0, "NVRTC withholds a result");
    return bytes;
  }
};

/// All functions are found at once, since the process may load another NVRTC later, as PyTorch
/// does. Neither knows the programs of the other.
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
  Result cubin{library["nvrtcGetCUBINSize"], library["nvrtcGetCUBIN"]};
  Result ptx{library["nvrtcGetPTXSize"], library["nvrtcGetPTX"]};
  Result log{library["nvrtcGetProgramLogSize"], library["nvrtcGetProgramLog"]};

  /// NVRTC asks for its built-in functions by name alone, and so finds them only on the library
  /// path or if they are loaded already. Where they are not beside it, it says so itself.
  Nvrtc() {
    Dl_info place{};
    if (dladdr(reinterpret_cast<void*>(version), &place) == 0) return;
    const std::filesystem::path folder = std::filesystem::path(place.dli_fname).parent_path();
    dlopen((folder / ("libnvrtc-builtins.so." + version_text())).c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  std::string version_text() const {
    int major = 0;
    int minor = 0;
    version(&major, &minor);
    return fmt::format("{}.{}", major, minor);
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded;
  return loaded;
}

/// In ascending order.
std::vector<int> known_archs() {
  int count = 0;
  nvrtc().arch_count(&count);
  std::vector<int> known(count);
  nvrtc().archs(known.data());
  return known;
}

[[noreturn]] void refuse_arch(const Target& target) {
  throw Unsupported(fmt::format("NVRTC {} cannot compile for {}; it knows sm_{}", nvrtc_version(),
                                cuda_arch_name(target), fmt::join(known_archs(), ", sm_")));
}

/// A GPU that is newer than NVRTC gets the PTX of the last architecture before it.
int present_arch() try {
  static const int present = runtime::cuda::Card().arch();
  const std::vector<int> known = known_archs();
  const auto later = std::ranges::upper_bound(known, present);
  return later == known.begin() ? present : *std::prev(later);
} catch (const Unsupported&) {
  return default_cuda_arch;
}

}  // namespace

void settle_cuda_arch(const TargetRequest& request, Target& target) {
  target.cuda_arch = request.cuda_arch;
  if (target.cuda_arch == 0)
    target.cuda_arch = request.triple.empty() ? present_arch() : default_cuda_arch;
  for (const std::string& attribute : request.attributes) {
    if (is_cuda_feature(attribute)) target.features.insert(attribute);
  }
}

std::string nvrtc_version() { return nvrtc().version_text(); }

std::vector<std::string> compile_cuda(const std::string& source, const Target& target) {
  if (std::ranges::count(known_archs(), target.cuda_arch) == 0) refuse_arch(target);
  Handle program = nullptr;
  ensure(nvrtc().create(&program, source.c_str(), "model.cu", 0, nullptr, nullptr) == 0,
         "NVRTC refuses the source");
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, nvrtc().destroy);
  const std::string architecture = "--gpu-architecture=" + cuda_arch_name(target);
  const std::array options{architecture.c_str(), "--disable-warnings"};
  const int status = nvrtc().compile(program, options.size(), options.data());
  if (status == invalid_option) refuse_arch(target);
  if (status != 0) {
    const std::string log = nvrtc().log(program);
    throw Error("NVRTC failed:\n" + log.substr(0, log.find('\0')));
  }
  return {nvrtc().cubin(program), nvrtc().ptx(program)};
}

}  // namespace tw::gpu
