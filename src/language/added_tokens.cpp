#include "language/added_tokens.h"

#include "language/unicode.h"

namespace tw::language {
namespace {

std::size_t edge(std::size_t prefix, char byte) {
  return prefix * 256 + static_cast<unsigned char>(byte);
}

bool stands_alone(std::string_view before, std::string_view after) {
  return (before.empty() || !is_in_words(last_character(before))) &&
         (after.empty() || !is_in_words(first_character(after)));
}

}  // namespace

void AddedTokens::add(std::string_view spelling, Token token, const TokenEntry& entry) {
  if (spelling.empty()) return;
  first_bytes_.set(edge(0, spelling[0]));
  std::size_t prefix = 0;
  for (const char byte : spelling) {
    prefix = longer_.try_emplace(edge(prefix, byte), prefixes_.size()).first->second;
    if (prefix == prefixes_.size()) prefixes_.emplace_back();
  }
  prefixes_[prefix] = {&entry, token, spelling.size()};
}

const AddedTokens::Prefix* AddedTokens::longest_at(std::string_view text, std::size_t start,
                                                   const std::vector<bool>& is_special) const {
  if (!first_bytes_[edge(0, text[start])]) return nullptr;
  const Prefix* longest = nullptr;
  bool may_be_control = !is_special.empty();
  for (std::size_t prefix = 0, at = start; at < text.size(); ++at) {
    const auto next = longer_.find(edge(prefix, text[at]));
    if (next == longer_.end()) break;
    prefix = next->second;
    may_be_control = may_be_control && is_special[at];
    const TokenEntry* entry = prefixes_[prefix].entry;
    if (entry == nullptr || (entry->kind == TokenKind::Control && !may_be_control)) continue;
    if (!entry->is_whole_word || stands_alone(text.substr(0, start), text.substr(at + 1)))
      longest = &prefixes_[prefix];
  }
  return longest;
}

void AddedTokens::cut(std::string_view text, const std::vector<bool>& is_special,
                      std::vector<Token>& tokens,
                      const std::function<void(std::string_view)>& encode) const {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Prefix* found = longest_at(text, at, is_special);
    if (found == nullptr) {
      ++at;
      continue;
    }
    std::string_view before = text.substr(done, at - done);
    while (found->entry->strips_left && !before.empty() && is_space(last_character(before)))
      before.remove_suffix(last_character(before).size());
    if (!before.empty()) encode(before);
    tokens.push_back(found->token);
    std::string_view after = text.substr(at + found->size);
    while (found->entry->strips_right && !after.empty() && is_space(first_character(after)))
      after.remove_prefix(first_character(after).size());
    done = at = text.size() - after.size();
  }
  if (done < text.size()) encode(text.substr(done));
}

}  // namespace tw::language
