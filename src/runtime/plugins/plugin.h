// Finding plug-ins. Once loaded, one stays for the life of the process.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tilewright/plugin.h"

namespace tw::runtime {

struct Plugin {
  const tw_plugin* functions = nullptr;
  std::string path;  ///< Absolute, or empty for one that is built in.

  /// Throws `Unsupported`, saying what to install, unless the plug-in can run on this machine.
  void prepare() const;
};

/// Takes "dnnl", "cblas", a path, or the NAME of a `libtilewright_NAME.so`. That is looked for in
/// `TILEWRIGHT_PLUGIN_PATH`, at `last_seen`, and where the system keeps libraries. Throws
/// `Unsupported` if there is no such plug-in, or it is malformed.
Plugin find_plugin(const std::string& name, const std::string& last_seen = {});

/// The name of each library that is built in, and what was found of it or what to install.
std::vector<std::pair<std::string, std::string>> describe_libraries();

}  // namespace tw::runtime
