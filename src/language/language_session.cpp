#include "language/language_session.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <numeric>
#include <utility>

#include "driver/turns.h"

namespace tw {
namespace {

/// Tokens in one run: enough that reading the weights costs little beside the arithmetic, and few
/// enough that working memory stays small however long the prompt is.
constexpr std::int64_t piece_size = 256;

}  // namespace

void language::check_tokens(std::span<const Token> tokens, std::int64_t vocabulary_size) {
  for (const Token token : tokens) {
    if (token >= 0 && token < vocabulary_size) continue;
    throw InvalidInput(
        fmt::format("there is no token {}; the model's are 0 to {}", token, vocabulary_size - 1));
  }
}

struct LanguageSession::Stream {
  /// Runs one piece, and writes the logits of its last `rows` tokens.
  void run(std::span<const Token> piece, std::int64_t rows, float* logits) {
    const Array ids(DType::Int32, {std::ssize(piece)});
    std::ranges::copy(piece, ids.data<Token>());
    const Array wanted(DType::Int32, {rows});
    std::iota(wanted.data<Token>(), wanted.data<Token>() + rows, std::ssize(piece) - rows);
    const Array out(DType::Float32, {rows, width()}, logits);
    session.run({{"tokens", ids}, {"wanted", wanted}}, {&out, 1});
  }

  /// Runs all tokens that have no keys yet, and writes the logits of those from `first` on.
  void compute(std::int64_t first, float* logits) {
    const std::int64_t end = std::ssize(tokens);
    const bool is_long = short_context > 0 && end > short_context;
    if (std::exchange(has_long_keys, is_long) != is_long) forget_keys(0);
    // The model tells a long text by where a run ends, so no piece of one may end earlier.
    const std::int64_t earliest = is_long ? short_context + 1 : 0;
    while (computed < end) {
      const std::int64_t stop = std::clamp(computed + piece_size, earliest, end);
      run(std::span(tokens).subspan(computed, stop - computed),
          stop - std::clamp(first, computed, stop),
          logits + std::max<std::int64_t>(computed - first, 0) * width());
      computed = stop;
    }
  }

  void forget_keys(std::int64_t from) {
    if (from >= computed) return;
    try {
      session.truncate(from);
      computed = from;
    } catch (const InvalidInput&) {  // This decoder does more than append to its caches.
      session.reset();
      computed = 0;
    }
  }

  std::int64_t width() const { return std::get<std::int64_t>(session.outputs()[0].shape[1]); }

  Session session;
  std::int64_t context_length = 0, short_context = 0;
  std::vector<Token> tokens;
  std::int64_t computed = 0;  ///< How many of the tokens have their keys in `session`.
  bool has_long_keys = false;
  Turns turns;
};

LanguageSession::LanguageSession(Session session, std::int64_t context_length,
                                 std::int64_t short_context)
    : stream_(std::make_unique<Stream>(std::move(session), context_length, short_context)) {}

LanguageSession::LanguageSession(const LanguageSession& other) {
  Stream& from = *other.stream_;
  const std::scoped_lock turn(from.turns);
  stream_ = std::make_unique<Stream>(from.session, from.context_length, from.short_context,
                                     from.tokens, from.computed, from.has_long_keys);
}

LanguageSession::LanguageSession(LanguageSession&& other) noexcept = default;
LanguageSession::~LanguageSession() = default;

LanguageSession& LanguageSession::operator=(LanguageSession other) noexcept {
  stream_.swap(other.stream_);
  return *this;
}

Array LanguageSession::feed(std::span<const Token> tokens, bool all_logits) {
  const std::scoped_lock turn(stream_->turns);
  const std::int64_t width = stream_->width();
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
    stream_->tokens.insert(stream_->tokens.end(), tokens.begin(), tokens.end());
    stream_->compute(all_logits ? held : std::ssize(stream_->tokens) - 1, logits.data<float>());
  } catch (...) {
    stream_->forget_keys(held);
    stream_->tokens.resize(held);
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
  stream_->forget_keys(length);
  stream_->tokens.resize(length);
}

}  // namespace tw
