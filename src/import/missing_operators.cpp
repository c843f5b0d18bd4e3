#include "import/missing_operators.h"

#include <fmt/format.h>

#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

constexpr std::size_t max_named_nodes = 5;

}  // namespace

void MissingOperators::add(const std::string& type, std::string_view node,
                           std::string_view advice) {
  Uses& uses = by_type_[type];
  if (++uses.count <= max_named_nodes) uses.first_nodes.push_back(quote(node));
  uses.advice = advice;
}

void MissingOperators::report() const {
  std::string lines;
  for (const auto& [type, uses] : by_type_) {
    lines += fmt::format("\n  {}: node{} {}", printable(type), uses.count > 1 ? "s" : "",
                         join(uses.first_nodes));
    if (uses.count > max_named_nodes)
      lines += fmt::format(" and {} more", uses.count - max_named_nodes);
    if (!uses.advice.empty()) lines += "; " + uses.advice;
  }
  if (!lines.empty()) throw Unsupported("these operators are not supported:" + lines);
}

}  // namespace tw
