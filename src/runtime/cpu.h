#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// "x86_64" or "aarch64".
std::string_view host_architecture();

/// "gnu" or "android", as a triple ends.
std::string_view host_system();

/// The features, in LLVM's names, that both this CPU and its operating system support.
std::vector<std::string> host_features();

/// Those of the features that `host_features` lacks.
std::vector<std::string> missing_features(std::span<const std::string> needed);

/// Every name that `host_features` can give, on either architecture.
std::span<const std::string_view> detectable_features();

}  // namespace tw
