#include "support/text.h"

#include <array>
#include <bit>
#include <memory>
#include <utility>
#include <vector>

namespace tw {
namespace {

/// The length of the UTF-8 character that `text` starts with, or 0 if it starts with none.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const int length = std::countl_one(lead);
  if (length == 0) return 1;
  if (length == 1 || length > 4 || text.size() < length) return 0;
  std::uint32_t code = lead & (0x7F >> length);
  for (int i = 1; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3F);
  }
  constexpr std::array<std::uint32_t, 5> least{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  return code < least[length] || code > 0x10FFFF || surrogate ? 0 : length;
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string printable(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const std::size_t length = lead < 0x20 || lead == 0x7F ? 0 : character_length(text);
    if (length == 0) result += {'\\', 'x', digits[lead >> 4], digits[lead & 15]};
    result += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return result;
}

std::string quote(std::string_view name) { return '"' + printable(name) + '"'; }

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string result;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) result += separator;
    result += parts[i];
  }
  return result;
}

std::string shape_text(std::span<const std::int64_t> shape) {
  return shape_text(std::vector<Dim>(shape.begin(), shape.end()));
}

std::string shape_text(std::span<const Dim> shape) {
  std::vector<std::string> sizes;
  for (const Dim& dim : shape) {
    const auto* symbol = std::get_if<std::string>(&dim);
    sizes.push_back(symbol ? printable(*symbol) : std::to_string(std::get<std::int64_t>(dim)));
  }
  return '[' + join(sizes) + ']';
}

Array text_bytes(std::string text) {
  const auto owner = std::make_shared<std::string>(std::move(text));
  return {DType::UInt8, {std::ssize(*owner)}, owner->data(), owner};
}

std::string_view bytes_text(const Array& bytes) { return {bytes.data<char>(), bytes.bytes()}; }

Array join_bytes(std::span<const Array> pieces) {
  std::string whole;
  for (const Array& piece : pieces) whole.append(piece.data<char>(), piece.bytes());
  return text_bytes(std::move(whole));
}

}  // namespace tw
