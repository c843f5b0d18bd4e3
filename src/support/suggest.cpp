#include "support/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>
#include <vector>

#include "support/text.h"

namespace tw {
namespace {

// The comparison is quadratic, and names may be of any length.
constexpr std::size_t compared_length = 256;

/// Levenshtein's distance, in which a change of case is free.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(to[i - 1]));
      const std::size_t best = std::min({diagonal + (same ? 0 : 1), row[i] + 1, row[i - 1] + 1});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

}  // namespace

std::string did_you_mean(std::string_view name, std::span<const std::string> known) {
  if (known.empty()) return "";
  const auto nearest = std::ranges::min_element(known, {}, [&](std::string_view candidate) {
    return edit_distance(name.substr(0, compared_length), candidate.substr(0, compared_length));
  });
  return "; did you mean " + quote(*nearest) + "?";
}

}  // namespace tw
