#include "runtime/plugins/built_in.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {
namespace {

/// A process has one C++ library, and conda's packages need a newer one than most systems have.
void check_cpp_library(const std::string& title, const std::string& file, std::string_view reason) {
  if (reason.find("libstdc++.so.6: version") == std::string_view::npos) return;
  const std::filesystem::path own = std::filesystem::path(file).replace_filename("libstdc++.so.6");
  std::error_code ignored;
  if (!own.has_parent_path() || !std::filesystem::exists(own, ignored)) return;
  throw Unsupported("cannot load " + title + ": " + printable(file) +
                    " needs a newer C++ library than this process has; start it with LD_PRELOAD=" +
                    printable(own.string()));
}

}  // namespace

VendorLibrary::VendorLibrary(const std::string& title, const char* variable,
                             std::span<const char* const> files, const std::string& remedy)
    : remedy_(remedy) {
  std::vector<std::string> candidates(files.begin(), files.end());
  if (const char* conda = std::getenv("CONDA_PREFIX")) {
    for (const char* file : files) candidates.push_back(std::string(conda) + "/lib/" + file);
  }
  const char* chosen = std::getenv(variable);
  const bool is_chosen = chosen != nullptr && *chosen != '\0';
  if (is_chosen) candidates = {chosen};
  std::string problem = "no " + join(std::vector<std::string>(files.begin(), files.end()), " or ");
  std::string refused;
  for (const std::string& file : candidates) {
    file_ = file;
    handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    const std::string reason = dlerror();
    if (!is_chosen && reason.starts_with(file + ": cannot open")) continue;
    problem = printable(reason);
    refused = file;
  }
  check_cpp_library(title, refused, problem);
  throw Unsupported("cannot load " + title + " (" + problem + "); " + remedy + ", or set " +
                    variable + " to its file");
}

void* VendorLibrary::address(const char* name, bool required) const {
  void* function = dlsym(handle_, name);
  if (function == nullptr && required)
    throw Unsupported(printable(file_) + " has no function " + name + "; " + remedy_);
  return function;
}

std::string file_of(const void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

const char* lasting(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

}  // namespace tw::runtime
