#include "runtime/plugins/regions.h"

#include <dlfcn.h>

#include "runtime/plugins/plugin.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {

Regions::Regions(std::span<const RegionInfo> regions, void* library) {
  for (const RegionInfo& region : regions) {
    Ready& ready = ready_.emplace_back(Ready{region.plugin});
    const std::string subject = "the plug-in " + quote(region.plugin);
    if (!region.function.empty()) {
      ready.function =
          reinterpret_cast<tw_region_function>(dlsym(library, region.function.c_str()));
      if (ready.function != nullptr) continue;
      throw InvalidModel("the code of " + subject + " does not export " + quote(region.function));
    }
    const Plugin plugin = find_plugin(region.plugin, region.path);
    const tw_plugin& functions = *plugin.functions;
    if (functions.name != region.plugin || functions.run == nullptr)
      throw Unsupported(quote(plugin.path) + " is not " + subject + " that compiled this model");
    plugin.prepare();
    ready.function = functions.run;
    if (parallel_for == nullptr) parallel_for = functions.parallel_for;
    if (functions.create == nullptr) continue;
    void* state = nullptr;
    if (const char* problem = functions.create(region.description.c_str(), &state))
      throw Unsupported(subject + " cannot set up a region: " + printable(problem));
    ready.state = {state, functions.destroy != nullptr ? functions.destroy : +[](void*) {}};
  }
}

void Regions::run(std::int64_t index, void* const* tensors, const std::int64_t* sizes,
                  const tw_services& services) const {
  const Ready& ready = ready_.at(index);
  if (const char* problem = ready.function(ready.state.get(), tensors, sizes, &services))
    throw Error(ready.plugin + " failed: " + printable(problem));
}

}  // namespace tw::runtime
