#pragma once

#include <string>
#include <vector>

namespace tw::runtime {

/// A GPU vendor's library, loaded on demand. It is never unloaded, since drivers start threads.
class DriverLibrary {
 public:
  /// Takes the first of `names` that loads. Throws `Unsupported`, ending in `remedy`, if none does.
  DriverLibrary(const std::vector<std::string>& names, const std::string& remedy);

  /// A function, of whichever pointer type it is assigned to.
  struct Symbol {
    void* address;

    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  /// Prefers a function that the process has already, so that preloaded tools see the calls. Throws
  /// `Unsupported` if there is none.
  Symbol operator[](const char* name) const;

 private:
  std::string name_;
  void* handle_ = nullptr;
};

}  // namespace tw::runtime
