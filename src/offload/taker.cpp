#include "offload/taker.h"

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

Taker library_taker(const std::string& library, bool takes_regions) {
  Taker taker{runtime::find_plugin(library), {}, takes_regions};
  for (const std::string& pattern : entries(taker.plugin->functions->patterns)) {
    taker.chains.push_back(with_context([&] { return "the plug-in " + quote(taker.name()); },
                                        [&] { return parse_chain(pattern); }));
  }
  return taker;
}

LayoutRequests with_layouts_of(std::span<const Taker> takers, LayoutRequests requests) {
  const LayoutRequests users = requests;
  for (const Taker& taker : takers) {
    if (!taker.plugin) continue;
    for (const std::string& entry : entries(taker.plugin->functions->layouts)) {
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
