#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/metadata.h"
#include "tilewright/plugin.h"

namespace tw::runtime {

/// The regions of one loaded library, ready to run.
class Regions {
 public:
  /// `library` is its handle from `dlopen`. Throws `Unsupported` if a plug-in or its library is
  /// missing.
  Regions(std::span<const RegionInfo> regions, void* library);

  /// Throws `Error` with the plug-in's message.
  void run(std::int64_t index, void* const* tensors, const std::int64_t* sizes,
           const tw_services& services) const;

  /// The parallel loop that a plug-in lends, or null.
  decltype(tw_plugin::parallel_for) parallel_for = nullptr;

 private:
  struct Ready {
    std::string plugin;
    tw_region_function function;
    std::shared_ptr<void> state;
  };

  std::vector<Ready> ready_;
};

}  // namespace tw::runtime
