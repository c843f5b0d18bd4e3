// The plug-ins for oneDNN and CBLAS, and what they share. Each declares the few functions that it
// calls and loads its library by name, so that building needs neither.
#pragma once

#include <exception>
#include <span>
#include <string>

#include "tilewright/plugin.h"

namespace tw::runtime {

const tw_plugin& dnnl_plugin();
const tw_plugin& cblas_plugin();

// Each gives the version and the file of its library, or throws `Unsupported`.
std::string dnnl_status();
std::string cblas_status();

/// A vendor's library, which is never unloaded.
class VendorLibrary {
 public:
  /// Loads the file that the environment `variable` names, or else the first of `files` that the
  /// system or the active conda environment has. Throws `Unsupported`, ending in `remedy`.
  VendorLibrary(const std::string& title, const char* variable, std::span<const char* const> files,
                const std::string& remedy);

  /// Null if neither the library nor its dependencies have it.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address(name, false));
  }

  /// Throws `Unsupported` instead.
  template <class Function>
  Function* get(const char* name) const {
    return reinterpret_cast<Function*>(address(name, true));
  }

 private:
  void* address(const char* name, bool required) const;

  void* handle_ = nullptr;
  std::string file_, remedy_;
};

/// Sets a library's thread count, if it has one, and puts the old count back afterwards.
class ThreadLimit {
 public:
  ThreadLimit(int (*get)(), void (*set)(int), int threads)
      : before_(get != nullptr && set != nullptr ? get() : threads),
        set_(before_ != threads ? set : nullptr) {
    if (set_ != nullptr) set_(threads);
  }
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit() {
    if (set_ != nullptr) set_(before_);
  }

 private:
  int before_;
  void (*set_)(int);
};

/// The shared library that holds a function.
std::string file_of(const void* function);

/// A copy of the text that lasts until this thread's next call.
const char* lasting(std::string text);

/// Turns what `action` throws into a plug-in's message.
template <class Action>
const char* guarded(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    return lasting(error.what());
  }
}

}  // namespace tw::runtime
