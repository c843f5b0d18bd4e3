#pragma once

#include <cstdint>
#include <random>
#include <span>

namespace tw {

/// While it lives, its thread's `Decider` draws each decision that it has no wish for. An option is
/// as likely as it is often in the list that `decide` was given.
class Guesser {
 public:
  /// Only the share `boldness` of the decisions is drawn. The others take their likeliest option.
  Guesser(std::uint64_t seed, double boldness);
  Guesser(const Guesser&) = delete;
  Guesser& operator=(const Guesser&) = delete;
  ~Guesser();

  std::int64_t draw(std::span<const std::int64_t> options);

 private:
  std::mt19937_64 random_;
  std::bernoulli_distribution is_bold_;
  Guesser* outer_;
};

}  // namespace tw
