#include "import/tflite/fixed_point.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace tw::tflite {
namespace {

// Numbers have 15 bits of fraction unless a comment says otherwise, and 1 is one step short.
constexpr int one = INT16_MAX;

int saturated(int x) { return std::clamp(x, int{INT16_MIN}, int{INT16_MAX}); }

int fixed(double real, int fraction_bits = 15) {
  return static_cast<int>(std::lround(std::ldexp(real, fraction_bits)));
}

/// Ties go up. The product has 15 bits of fraction fewer than its factors together.
int times(int a, int b) { return saturated((a * b + (1 << 14)) >> 15); }

/// Ties go away from zero.
int halved(int x, int bits) { return (x + (1 << (bits - 1)) - (x < 0 ? 1 : 0)) >> bits; }

/// Of a number in [-1/4, 0), by Taylor's series around -1/8.
int exp_near_zero(int a) {
  const int x = a + fixed(0.125);
  const int square = times(x, x);
  const int higher = times(halved(times(square, square), 2) + times(square, x), fixed(1.0 / 3));
  const int middle = fixed(std::exp(-0.125));
  return saturated(middle + times(middle, x + halved(higher + square, 1)));
}

/// Of a negative number with the given fraction: each bit of its whole quarters is a factor.
int exp_of_negative(int x, int fraction_bits) {
  const int quarter = 1 << (fraction_bits - 2);
  const int rest = (x & (quarter - 1)) - quarter;
  const int quarters = (rest - x) / quarter;
  if (quarters >= 128) return 0;
  int result = exp_near_zero(rest * (1 << (15 - fraction_bits)));
  for (int bit = 0; bit < 7; ++bit) {
    if ((quarters >> bit & 1) != 0) result = times(result, fixed(std::exp(-0.25 * (1 << bit))));
  }
  return result;
}

/// `2 / (1 + x)` with 13 bits of fraction, by three steps of Newton's method.
int two_over_one_plus(int x) {
  const int half = (x + one + 1) / 2;
  int result = fixed(48.0 / 17, 13) + times(half, fixed(-32.0 / 17, 13));
  for (int step = 0; step < 3; ++step) {
    result += saturated(4 * times(result, fixed(1, 13) - times(half, result)));
  }
  return result;
}

/// The results from 0 on, up to where they stop changing.
Term tabulate(Composer& composer, int at_zero, const std::function<int(int)>& of_positive) {
  std::vector<int> results{at_zero};
  for (int x = 1; x <= -INT16_MIN; ++x) results.push_back(of_positive(x));
  while (results.size() > 1 && results.back() == results[results.size() - 2]) results.pop_back();
  const Array table(DType::Int16, {std::ssize(results)});
  std::ranges::transform(results, table.data<std::int16_t>(),
                         [](int result) { return static_cast<std::int16_t>(result); });
  return composer.constant(table);
}

}  // namespace

FixedActivation FixedActivation::sigmoid(Composer& composer) {
  const auto of_positive = [](int x) {
    return saturated(2 * two_over_one_plus(exp_of_negative(-x, 12)));
  };
  return {tabulate(composer, fixed(0.5), of_positive), one};
}

FixedActivation FixedActivation::tanh(Composer& composer, int fraction_bits) {
  const auto of_positive = [&](int x) {
    return saturated(4 *
                     (two_over_one_plus(exp_of_negative(-x, fraction_bits - 1)) - fixed(1, 13)));
  };
  return {tabulate(composer, 0, of_positive), 0};
}

Term FixedActivation::operator()(const Term& x) const {
  const Term index = clip(abs(x), 0, *as_integer(table_.size(0)) - 1);
  const Term result = cast(DType::Int32, gather(table_, index, 0));
  return where(x < 0, mirror_ - result, result);
}

}  // namespace tw::tflite
