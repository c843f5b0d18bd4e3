#include "language/language_session.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <numeric>

#include "driver/turns.h"

namespace tw {
namespace {

/// Tokens in one run: enough that reading the weights costs little beside the arithmetic, and few
/// enough that working memory stays small however long the prompt is.
constexpr std::size_t piece_size = 256;

}  // namespace

void language::check_tokens(std::span<const Token> tokens, std::int64_t vocabulary_size) {
  for (const Token token : tokens) {
    if (token >= 0 && token < vocabulary_size) continue;
    throw InvalidInput(
        fmt::format("there is no token {}; the model's are 0 to {}", token, vocabulary_size - 1));
  }
}

struct LanguageSession::Stream {
  Stream(Session session, std::int64_t context_length, std::vector<Token> tokens)
      : session(std::move(session)), context_length(context_length), tokens(std::move(tokens)) {}

  /// Runs one piece, and writes the logits of its last `rows` tokens.
  void run(std::span<const Token> piece, std::int64_t rows, float* logits, std::int64_t width) {
    const Array ids(DType::Int32, {std::ssize(piece)});
    std::ranges::copy(piece, ids.data<Token>());
    const Array wanted(DType::Int32, {rows});
    std::iota(wanted.data<Token>(), wanted.data<Token>() + rows, std::ssize(piece) - rows);
    const Array out(DType::Float32, {rows, width}, logits);
    session.run({{"tokens", ids}, {"wanted", wanted}}, {&out, 1});
  }

  Session session;
  std::int64_t context_length;
  std::vector<Token> tokens;
  Turns turns;
};

LanguageSession::LanguageSession(Session session, std::int64_t context_length)
    : stream_(std::make_unique<Stream>(std::move(session), context_length, std::vector<Token>())) {}

LanguageSession::LanguageSession(const LanguageSession& other) {
  Stream& from = *other.stream_;
  const std::scoped_lock turn(from.turns);
  stream_ = std::make_unique<Stream>(from.session, from.context_length, from.tokens);
}

LanguageSession::LanguageSession(LanguageSession&& other) noexcept = default;
LanguageSession::~LanguageSession() = default;

LanguageSession& LanguageSession::operator=(LanguageSession other) noexcept {
  stream_.swap(other.stream_);
  return *this;
}

Array LanguageSession::feed(std::span<const Token> tokens, bool all_logits) {
  const std::scoped_lock turn(stream_->turns);
  const auto width = std::get<std::int64_t>(stream_->session.outputs()[0].shape[1]);
  const std::int64_t held = std::ssize(stream_->tokens);
  if (tokens.empty() && !all_logits) throw InvalidInput("there are no tokens to feed");
  language::check_tokens(tokens, width);
  if (std::ssize(tokens) > stream_->context_length - held) {
    throw InvalidInput(fmt::format("{} tokens after {} do not fit in the model's context of {}",
                                   tokens.size(), held, stream_->context_length));
  }
  Array logits(DType::Float32,
               all_logits ? std::vector{std::ssize(tokens), width} : std::vector{width});
  try {
    for (std::size_t done = 0; done < tokens.size(); done += piece_size) {
      const std::span piece = tokens.subspan(done, std::min(piece_size, tokens.size() - done));
      const bool is_last = done + piece.size() == tokens.size();
      const std::int64_t rows = all_logits ? std::ssize(piece) : is_last ? 1 : 0;
      stream_->run(piece, rows, logits.data<float>() + (all_logits ? done * width : 0), width);
    }
    stream_->tokens.insert(stream_->tokens.end(), tokens.begin(), tokens.end());
  } catch (...) {
    stream_->session.truncate(held);
    throw;
  }
  return logits;
}

std::int64_t LanguageSession::length() const {
  const std::scoped_lock turn(stream_->turns);
  return std::ssize(stream_->tokens);
}

std::vector<Token> LanguageSession::tokens() const {
  const std::scoped_lock turn(stream_->turns);
  return stream_->tokens;
}

void LanguageSession::truncate(std::int64_t length) {
  const std::scoped_lock turn(stream_->turns);
  if (length < 0 || length > std::ssize(stream_->tokens)) {
    throw InvalidInput(fmt::format("cannot truncate to {} tokens, since the session holds {}",
                                   length, stream_->tokens.size()));
  }
  stream_->session.truncate(length);
  stream_->tokens.resize(length);
}

}  // namespace tw
