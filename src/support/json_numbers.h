#pragma once

#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>

namespace tw {

/// JSON has one kind of number, and many tools write 16 as 16.0. This makes it an integer again.
inline void restore_integer(nlohmann::json& value) {
  if (!value.is_number_float()) return;
  const auto number = value.get<double>();
  if (std::abs(number) < 0x1p63 && number == std::trunc(number))
    value = static_cast<std::int64_t>(number);
}

}  // namespace tw
