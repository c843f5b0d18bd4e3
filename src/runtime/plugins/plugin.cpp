#include "runtime/plugins/plugin.h"

#include <dlfcn.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>

#include "runtime/plugins/built_in.h"
#include "support/split.h"
#include "support/suggest.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {
namespace {

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool is_identifier(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || letter == '_');
  });
}

void check(const tw_plugin* plugin, const std::string& path) {
  const std::string subject = "the plug-in " + quote(path);
  if (plugin == nullptr || plugin->version < 1) throw Unsupported(subject + " has no version");
  if (plugin->version > TW_PLUGIN_VERSION) {
    throw Unsupported(subject + " has interface version " + std::to_string(plugin->version) +
                      ", but this Tilewright knows versions up to " +
                      std::to_string(TW_PLUGIN_VERSION) + "; upgrade Tilewright");
  }
  if (plugin->name == nullptr || !is_identifier(plugin->name))
    throw Unsupported(subject + " needs a name of letters, digits and underscores");
  const std::string_view name = plugin->name;
  if (name == "dnnl" || name == "cblas" || name == "cpu" || name == "cuda" || name == "opencl")
    throw Unsupported(subject + " has the name " + quote(name) + ", which is taken");
  if (plugin->refuse == nullptr || (plugin->generate == nullptr && plugin->run == nullptr))
    throw Unsupported(subject + " needs the function `refuse`, and `generate` or `run`");
}

Plugin from_handle(void* handle, const std::string& path) {
  void* entry = dlsym(handle, "tw_plugin_entry");
  if (entry == nullptr)
    throw Unsupported(quote(path) + " is not a plug-in: it does not export tw_plugin_entry");
  const tw_plugin* functions = reinterpret_cast<decltype(&tw_plugin_entry)>(entry)();
  check(functions, path);
  return {functions, std::filesystem::absolute(file_of(entry)).lexically_normal()};
}

Plugin from_file(const std::string& path) {
  void* handle = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw Unsupported("cannot load a plug-in: " + printable(dlerror()));
  return from_handle(handle, path);
}

}  // namespace

void Plugin::prepare() const {
  if (const char* problem = functions->prepare != nullptr ? functions->prepare() : nullptr)
    throw Unsupported(std::string(functions->name) + ": " + printable(problem));
}

Plugin find_plugin(const std::string& name, const std::string& last_seen) {
  if (name == "dnnl") return {&dnnl_plugin()};
  if (name == "cblas") return {&cblas_plugin()};
  if (name.find('/') != std::string::npos || name.ends_with(".so")) return from_file(name);
  const std::string file = "libtilewright_" + name + ".so";
  const char* folders = std::getenv("TILEWRIGHT_PLUGIN_PATH");
  for (const std::string& folder : split(folders != nullptr ? folders : "", ':')) {
    if (const std::string path = folder + "/" + file; is_file(path)) return from_file(path);
  }
  if (is_file(last_seen)) return from_file(last_seen);
  if (void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) return from_handle(handle, file);
  const std::string remedy = "put " + printable(file) + " in a folder of TILEWRIGHT_PLUGIN_PATH";
  if (!last_seen.empty()) {
    throw Unsupported("the plug-in " + quote(name) + " is no longer at " + quote(last_seen) + "; " +
                      remedy);
  }
  const std::vector<std::string> known{"dnnl", "cblas"};
  throw Unsupported("there is no library " + quote(name) +
                    "; name dnnl, cblas or the path of a plug-in, or " + remedy +
                    did_you_mean(name, known));
}

std::vector<std::pair<std::string, std::string>> describe_libraries() {
  const auto describe = [](std::string (*status)()) -> std::string {
    try {
      return "found " + status();
    } catch (const Unsupported& error) {
      return std::string("missing: ") + error.what();
    }
  };
  return {{"dnnl", describe(dnnl_status)}, {"cblas", describe(cblas_status)}};
}

}  // namespace tw::runtime
