#include "language/word_splitter.h"

namespace tw::language {
namespace {

using Kind = TextStep::Kind;

std::string rewritten(const TextStep& step, std::string_view text, bool is_first) {
  if (step.kind == Kind::Normalize) return normalize(text, step.text);
  if (step.kind == Kind::Replace) return replace_all(text, step.pattern, step.text);
  const bool is_prefixed = step.kind == Kind::Prepend || ((step.kind == Kind::Prefix || is_first) &&
                                                          !text.starts_with(step.text));
  return std::string(is_prefixed ? step.text : "").append(text);
}

void split_by(Kind kind, const Regex& pattern, std::string_view text,
              const WordSplitter::Visit& visit) {
  std::string_view held;  // A piece that the next one may join.
  pattern.split(text, [&](std::string_view piece, bool is_match) {
    if (kind == (is_match ? Kind::DropMatches : Kind::KeepMatches)) return;
    if (kind == (is_match ? Kind::JoinNext : Kind::JoinPrevious)) {
      visit(held);
      held = piece;
    } else {
      visit({piece.data() - held.size(), held.size() + piece.size()});
      held = {};
    }
  });
  visit(held);
}

}  // namespace

std::string replace_all(std::string_view text, std::string_view pattern,
                        std::string_view replacement) {
  std::string result;
  std::size_t at = 0;
  while (!pattern.empty() && (at = text.find(pattern)) != std::string_view::npos) {
    result.append(text.substr(0, at)).append(replacement);
    text.remove_prefix(at + pattern.size());
  }
  return result.append(text);
}

WordSplitter::WordSplitter(const std::vector<TextStep>& steps) : steps_(steps) {
  for (const TextStep& step : steps) {
    std::optional<Regex>& pattern = patterns_.emplace_back();
    if (step.kind >= Kind::Isolate) pattern.emplace(step.pattern);
  }
}

std::string WordSplitter::rewrite(std::string_view text) const {
  std::string result;
  split(text, true, [&](std::string_view word) { result += word; });
  return result;
}

void WordSplitter::run_from(std::size_t step, std::string_view text, bool is_first,
                            const Visit& visit) const {
  if (text.empty()) return;
  if (step == steps_.size()) return visit(text);
  const std::optional<Regex>& pattern = patterns_[step];
  if (!pattern) return run_from(step + 1, rewritten(steps_[step], text, is_first), is_first, visit);
  split_by(steps_[step].kind, *pattern, text, [&](std::string_view piece) {
    run_from(step + 1, piece, is_first && piece.data() == text.data(), visit);
  });
}

}  // namespace tw::language
