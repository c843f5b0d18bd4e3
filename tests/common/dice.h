#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>
#include <vector>

namespace tw::testing {

/// Random choices that a seed decides alike with every standard library. Two in the operands of one
/// call would come in an order that differs between compilers.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool percent(int chance) { return between(0, 99) < chance; }

  template <class T>
  T pick(const std::vector<T>& items) {
    return items[between(0, std::ssize(items) - 1)];
  }
  template <class T>
  T pick(std::initializer_list<T> items) {
    return pick(std::vector<T>(items));
  }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (std::int64_t i = std::ssize(items) - 1; i > 0; --i)
      std::swap(items[i], items[between(0, i)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tw::testing
