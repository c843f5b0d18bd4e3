#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <string_view>

namespace tw {

/// Shows `take` each object in a series of JSON values, however they are spread over lines. An
/// array stands for its elements. Whatever is damaged, or makes `take` throw `InvalidInput`, is
/// reported to `skip` with its line, at most once a line, and costs none of the values around it.
void for_each_json_value(std::string_view text,
                         const std::function<void(const nlohmann::json&)>& take,
                         const std::function<void(std::int64_t line, const char* reason)>& skip);

}  // namespace tw
