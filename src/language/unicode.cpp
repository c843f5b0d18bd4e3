#include "language/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "support/check.h"
#include "support/text.h"

namespace tw::language {
namespace {

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::int32_t code_of(std::string_view character) {
  std::int32_t code = 0;
  utf8proc_iterate(bytes_of(character), std::ssize(character), &code);
  return code;
}

int combining_class(std::int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// How many bytes at the front begin a character, and how many the whole character has.
std::pair<std::size_t, std::size_t> measure_character(std::string_view bytes) {
  const unsigned char lead = bytes[0];
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {1, 0};
  const std::size_t whole = std::countl_one(lead);
  // The second byte rules out long forms, surrogates and all beyond U+10FFFF.
  const int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (bytes.size() < 2 || bytes_of(bytes)[1] < least || bytes_of(bytes)[1] > most)
    return {1, whole};
  std::size_t valid = 2;
  while (valid < std::min(whole, bytes.size()) && is_continuation(bytes[valid])) ++valid;
  return {valid, whole};
}

std::string pcre_message(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

std::string_view first_character(std::string_view text) {
  return text.substr(0, measure_character(text).first);
}

std::string_view last_character(std::string_view text) {
  std::size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  return text.substr(start);
}

bool is_space(std::string_view character) {
  const std::int32_t code = code_of(character);
  return (code >= '\t' && code <= '\r') || code == 0x85 || *utf8proc_category_string(code) == 'Z';
}

bool is_in_words(std::string_view character) {
  const std::string_view category = utf8proc_category_string(code_of(character));
  return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" ||
         category == "Pc";
}

// utf8proc does this in one call, but takes quadratic time over a long run of combining marks.
std::string normalize(std::string_view text, std::string_view form) {
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (form.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (form.starts_with("NFK") ? UTF8PROC_COMPAT : 0));
  std::vector<std::int32_t> codes;
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    std::array<std::int32_t, 32> parts{};  // The longest decomposition has 18.
    const auto count =
        utf8proc_decompose_char(code_of(character), parts.data(), parts.size(), options, nullptr);
    ensure(count >= 0 && count <= std::ssize(parts), "a character cannot be decomposed");
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.size());
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto end = std::ranges::find(marks, codes.end(), 0, combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end == marks ? end + 1 : end;
  }
  codes.push_back(0);  // Room for the terminator that encoding writes.
  const auto size = utf8proc_reencode(codes.data(), std::ssize(codes) - 1, options);
  ensure(size >= 0, "a text cannot be composed");
  return {reinterpret_cast<const char*>(codes.data()), static_cast<std::size_t>(size)};
}

std::string take_characters(std::string& bytes, bool are_last) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const auto [valid, whole] = measure_character(rest);
    if (valid == rest.size() && valid < whole && !are_last) break;
    text += valid == whole ? rest.substr(0, valid) : "\xef\xbf\xbd";
    rest.remove_prefix(valid);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

Regex::Regex(const std::string& pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  // In a tokenizer.json, ^ and $ match at each line.
  pcre2_code* code =
      pcre2_compile(bytes_of(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                    &error, &offset, nullptr);
  if (code == nullptr) {
    throw Unsupported("the pre-tokenizer's pattern " + quote(pattern) +
                      " is not understood: " + pcre_message(error));
  }
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // If this fails, the pattern is interpreted.
}

void Regex::split(std::string_view text,
                  const std::function<void(std::string_view, bool)>& visit) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  std::size_t done = 0;
  while (done < text.size()) {
    // Checking the UTF-8 again at each match would take quadratic time.
    const int status =
        pcre2_match(static_cast<const pcre2_code*>(code_.get()), bytes_of(text), text.size(), done,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) return visit(text.substr(done), false);
    if (status < 0)
      throw InvalidInput("the pre-tokenizer cannot split this text: " + pcre_message(status));
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
    if (ends[0] > done) visit(text.substr(done, ends[0] - done), false);
    visit(text.substr(ends[0], ends[1] - ends[0]), true);
    done = ends[1];
  }
}

}  // namespace tw::language
