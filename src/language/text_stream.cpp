#include "language/text_stream.h"

#include <algorithm>

#include "language/unicode.h"

namespace tw::language {

std::string TextStream::push(std::string_view bytes, bool are_last) {
  bytes_ += bytes;
  held_ += take_characters(bytes_, are_last);
  std::size_t certain = held_.size();
  for (const std::string& stop : stops_) certain = std::min(certain, held_.find(stop));
  has_stopped_ = certain < held_.size();
  for (std::size_t at = 0; at < certain && !has_stopped_ && !are_last; ++at) {
    const std::string_view tail = std::string_view(held_).substr(at);
    if (std::ranges::any_of(stops_,
                            [&](const std::string& stop) { return stop.starts_with(tail); }))
      certain = at;
  }
  std::string text = held_.substr(0, certain);
  held_.erase(0, certain);
  return text;
}

}  // namespace tw::language
