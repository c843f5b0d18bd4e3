#include "runtime/device/driver_library.h"

#include <dlfcn.h>

#include "tilewright/error.h"

namespace tw::runtime {

DriverLibrary::DriverLibrary(const std::vector<std::string>& names, const std::string& remedy) {
  for (const std::string& name : names) {
    name_ = name;
    handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
  }
  throw Unsupported("cannot load " + names.front() + "; " + remedy);
}

DriverLibrary::Symbol DriverLibrary::operator[](const char* name) const {
  for (void* scope : {static_cast<void*>(RTLD_DEFAULT), handle_}) {
    if (void* address = dlsym(scope, name)) return {address};
  }
  throw Unsupported(name_ + " is too old: it has no function " + name);
}

}  // namespace tw::runtime
