#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "tilewright/array.h"
#include "tilewright/signature.h"

namespace tw {

bool is_utf8(std::string_view text);

/// The text with `\xNN` for each control character and each byte that is not part of UTF-8.
std::string printable(std::string_view text);

/// A user's name for something, as a message shows it: printable and in double quotes.
std::string quote(std::string_view name);

std::string join(std::span<const std::string> parts, std::string_view separator = ", ");

/// Such as "[1, 3, 224, 224]" or "[batch, 128]".
std::string shape_text(std::span<const std::int64_t> shape);
std::string shape_text(std::span<const Dim> shape);

/// The bytes of a text as an array, and those of an array as a text.
Array text_bytes(std::string text);
std::string_view bytes_text(const Array& bytes);

/// The bytes of all the pieces, one after another.
Array join_bytes(std::span<const Array> pieces);

}  // namespace tw
