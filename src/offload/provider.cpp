#include "offload/provider.h"

#include <algorithm>

#include "support/check.h"
#include "support/split.h"
#include "support/text.h"

namespace tw {
namespace {

std::vector<std::string> entries(const char* text) {
  return split(text != nullptr ? text : "", ';');
}

}  // namespace

Provider plugin_provider(const std::string& library, bool takes_regions) {
  Provider provider{runtime::find_plugin(library), {}, takes_regions};
  for (const std::string& pattern : entries(provider.plugin->functions->patterns)) {
    provider.chains.push_back(with_context([&] { return "the plug-in " + quote(provider.name()); },
                                           [&] { return parse_chain(pattern); }));
  }
  return provider;
}

LayoutRequests with_layouts_of(std::span<const Provider> providers, LayoutRequests requests) {
  const LayoutRequests users = requests;
  for (const Provider& provider : providers) {
    if (!provider.plugin) continue;
    for (const std::string& entry : entries(provider.plugin->functions->layouts)) {
      const std::size_t equals = std::min(entry.find('='), entry.size() - 1);
      const std::string op = entry.substr(0, equals);
      // What is asked of a convolution holds for its quantized form too.
      if (op.starts_with("quantized_") && users.contains(op.substr(op.find('_') + 1))) continue;
      requests.try_emplace(op, split(entry.substr(equals + 1), ','));
    }
  }
  return requests;
}

}  // namespace tw
