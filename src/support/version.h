#pragma once

namespace tw {

/// The one place that states the release. CMake and pyproject.toml read it from here.
constexpr const char* version = "0.1.0";

}  // namespace tw
