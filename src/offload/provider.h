// Those to whom nodes can be handed.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "offload/chain.h"
#include "runtime/plugins/plugin.h"
#include "tilewright/options.h"

namespace tw {

struct Provider {
  /// Without one, it takes exactly the matches of `chains`, and the compiler generates their code.
  std::optional<runtime::Plugin> plugin;
  std::vector<Chain> chains;

  /// Otherwise it is one more implementation of single products and convolutions.
  bool takes_regions = true;

  std::string name() const { return plugin ? plugin->functions->name : ""; }
};

/// Finds a plug-in by its name or path. Throws `Unsupported` if there is none.
Provider plugin_provider(const std::string& library, bool takes_regions);

/// `requests`, and then what the providers ask for the operators that are left.
LayoutRequests with_layouts_of(std::span<const Provider> providers, LayoutRequests requests);

}  // namespace tw
