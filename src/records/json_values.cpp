#include "records/json_values.h"

#include <algorithm>
#include <optional>
#include <sstream>
#include <string>

#include "support/json_numbers.h"
#include "tilewright/error.h"

namespace tw {
namespace {

using Json = nlohmann::json;

constexpr std::size_t max_object_bytes = 1 << 20;
constexpr int max_nesting = 100;

/// Joining files leaves byte-order marks between values.
std::size_t skip_blanks(std::string_view text, std::size_t at) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  at = text.find_first_not_of(" \t\r\n", at);
  while (at < text.size() && text.substr(at).starts_with(byte_order_mark)) {
    at = text.find_first_not_of(" \t\r\n", at + byte_order_mark.size());
  }
  return at;
}

/// The object or array that starts at `start`, and where it ends.
std::pair<Json, std::size_t> parse_at(std::stringbuf& buffer, std::size_t start) {
  using Event = Json::parse_event_t;
  buffer.pubseekpos(static_cast<std::streamoff>(start));
  std::optional<std::size_t> end;
  const auto watch = [&](int depth, Event event, Json& value) {
    if (depth > max_nesting) throw InvalidInput("it is nested too deeply");
    restore_integer(value);
    if (depth == 0 && (event == Event::object_end || event == Event::array_end)) {
      end = buffer.pubseekoff(0, std::ios::cur, std::ios::in);
      buffer.pubseekoff(0, std::ios::end, std::ios::in);  // The parser must not see what follows.
    }
    return true;
  };
  std::istream stream(&buffer);
  Json value = Json::parse(stream, watch, false);
  if (!end) throw InvalidInput("it is torn, or is not JSON");
  if (value.is_object() && *end - start > max_object_bytes)
    throw InvalidInput("it is longer than 1 MiB");
  return {std::move(value), *end};
}

}  // namespace

void for_each_json_value(std::string_view text, const std::function<void(const Json&)>& take,
                         const std::function<void(std::int64_t line, const char* reason)>& skip) {
  std::stringbuf buffer(std::string(text), std::ios::in);
  std::int64_t line = 1;
  std::int64_t skipped_line = 0;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const InvalidInput& error) {
      if (std::exchange(skipped_line, line) != line) skip(line, error.what());
    }
  };
  std::size_t counted = 0;
  for (std::size_t at = skip_blanks(text, 0); at < text.size(); at = skip_blanks(text, at)) {
    line += std::ranges::count(text.substr(counted, at - counted), '\n');
    counted = at;
    Json values = Json::array();
    attempt([&] {
      auto [value, end] = parse_at(buffer, at);
      values = value.is_array() ? std::move(value) : Json::array({std::move(value)});
      at = end;
    });
    // After damage, the next line or any later object may be whole.
    if (at == counted) at = text.find_first_of("{\n", at + 1);
    for (const Json& value : values) attempt([&] { take(value); });
  }
}

}  // namespace tw
