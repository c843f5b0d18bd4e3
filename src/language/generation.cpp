#include "language/generation.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace tw {

Generation::Loop::Loop(std::shared_ptr<const ModelText> text,
                       std::shared_ptr<LanguageSession> session, std::span<const Token> prompt,
                       const GenerateOptions& options, bool is_new_text)
    : text_(std::move(text)),
      session_(std::move(session)),
      tokens_(prompt.begin(), prompt.end()),
      prompt_tokens_(std::ssize(prompt)),
      reused_tokens_(session_->length()),
      max_tokens_(options.max_tokens),
      sampler_(options, text_->spec.sampling),
      stream_(options.stop),
      drops_space_(is_new_text && text_->tokenizer.adds_space()) {
  if (max_tokens_ != 0) return;
  finish_ = Finish::MaxTokens;
  session_.reset();
}

std::string Generation::Loop::step() {
  const language::Tokenizer& tokenizer = text_->tokenizer;
  if (session_->length() == std::ssize(tokens_)) session_->truncate(std::ssize(tokens_) - 1);
  const Array logits = session_->feed(std::span(tokens_).subspan(session_->length()));
  // A model may have spare logits, which stand for no token.
  const auto choices = static_cast<std::size_t>(std::min(logits.size(), tokenizer.size()));
  const Token token = sampler_.choose({logits.data<float>(), choices}, tokens_);

  std::string bytes;
  if (std::ranges::count(text_->spec.end_tokens, token) > 0) {
    finish_ = Finish::EndToken;
  } else {
    tokens_.push_back(token);
    bytes = tokenizer.bytes_of(token);
    if (tokenizer.is_control(token) && !stream_.stops_at(bytes)) bytes.clear();
    if (std::ssize(tokens_) > text_->spec.context_length) finish_ = Finish::ContextFull;
    if (max_tokens_ == std::ssize(tokens_) - prompt_tokens_) finish_ = Finish::MaxTokens;
  }
  if (!bytes.empty() && std::exchange(drops_space_, false) && bytes[0] == ' ') bytes.erase(0, 1);
  std::string text = stream_.push(bytes, finish_ != Finish::Unfinished);
  if (stream_.has_stopped()) finish_ = Finish::Stop;
  if (finish_ != Finish::Unfinished) session_.reset();
  return text;
}

Generation::Generation(std::unique_ptr<Loop> loop) : loop_(std::move(loop)) {}
Generation::Generation(Generation&& other) noexcept = default;
Generation& Generation::operator=(Generation&& other) noexcept = default;
Generation::~Generation() = default;

std::optional<std::string> Generation::next() {
  const std::scoped_lock turn(loop_->turns_);
  while (loop_->finish_ == Finish::Unfinished) {
    check_interrupt();
    if (std::string text = loop_->step(); !text.empty()) return text;
  }
  return std::nullopt;
}

void Generation::close() {
  const std::scoped_lock turn(loop_->turns_);
  if (loop_->finish_ == Finish::Unfinished) loop_->finish_ = Finish::Stop;
  loop_->session_.reset();
}

Generation::Finish Generation::finish() const {
  const std::scoped_lock turn(loop_->turns_);
  return loop_->finish_;
}

std::vector<Token> Generation::tokens() const {
  const std::scoped_lock turn(loop_->turns_);
  return {loop_->tokens_.begin() + loop_->prompt_tokens_, loop_->tokens_.end()};
}

std::int64_t Generation::prompt_tokens() const { return loop_->prompt_tokens_; }
std::int64_t Generation::reused_tokens() const { return loop_->reused_tokens_; }

}  // namespace tw
