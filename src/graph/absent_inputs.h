#pragma once

namespace tw {

/// The attribute of a user's operator that lists, in order, where optional inputs were left out.
inline constexpr const char* absent_inputs = "absent inputs";

}  // namespace tw
