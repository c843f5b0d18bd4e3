#include "strategy/cpu/winograd_transforms.h"

#include <cmath>
#include <numbers>

#include "strategy/cpu/winograd_integers.h"

namespace tw::cpu {
namespace {

Expr choose(const Expr& index, const Exprs& options) {
  Expr chosen = options.back();
  for (int i = std::ssize(options) - 2; i >= 0; --i)
    chosen = select(index == i, options[i], chosen);
  return chosen;
}

/// The positive points. Reciprocal ones keep the rounding error about that of direct convolution.
Reals pairs(int points) {
  if (points == 4) return {1};
  return points == 6 ? Reals{1 / std::numbers::sqrt2, std::numbers::sqrt2} : Reals{0.5, 1, 2};
}

/// The polynomial in x^2 that is zero at all pairs but that of `p`, from its constant term up.
Reals vanishing(int points, double p) {
  Reals terms{1};
  for (const double root : pairs(points)) {
    if (root == p) continue;
    terms.insert(terms.begin(), 0);
    for (std::size_t i = 0; i + 1 < terms.size(); ++i) terms[i] -= root * root * terms[i + 1];
  }
  return terms;
}

/// What the weights at the point `p`, or at its opposite, are multiplied by.
double scale(int points, double p) {
  double value = p == 0 ? 1 : 2 * p * p;
  for (const double root : pairs(points)) value *= root == p ? 1 : p * p - root * root;
  return 1 / value;
}

/// The sum of `term(i) * factors[i]`, one multiply-add at a time.
Expr combine(const Reals& factors, const Sample& term) {
  Expr sum;
  for (int i = std::ssize(factors) - 1; i >= 0; --i) {
    const Expr factor = constant(DType::Float32, factors[i]);
    const Expr scaled = is_constant(factor, 1) ? term(i) : term(i) * factor;
    sum = sum.defined() ? scaled + sum : scaled;
  }
  return sum;
}

}  // namespace

// The two rows of a pair share their even and odd parts.
Expr Transforms::data(const Expr& point, const Sample& d) const {
  if (is_identity()) return d(0);
  if (in_integers) return choose(point, integers::data_rows(outputs, d));
  const auto part = [&](double p, int first) {
    return combine(vanishing(points(), p), [&](int i) { return d(first + 2 * i); });
  };
  Exprs rows{part(0, 0)};
  for (const double p : pairs(points())) {
    const Expr even = part(p, 2);
    const Expr odd = part(p, 1);
    rows.insert(rows.end(), {odd * p + even, odd * -p + even});
  }
  rows.push_back(part(0, 1));
  return choose(point, rows);
}

Expr Transforms::weights(const Expr& point, const Sample& g) const {
  if (is_identity()) return g(0);
  if (in_integers) return choose(point, integers::weight_rows(outputs, g));
  Exprs rows{g(0) * scale(points(), 0)};
  for (const double p : pairs(points())) {
    for (const double x : {p, -p}) {
      Reals powers{1};
      while (std::ssize(powers) < taps) powers.push_back(powers.back() * x);
      rows.push_back(combine(powers, g) * scale(points(), p));
    }
  }
  rows.push_back(g(taps - 1));
  return choose(point, rows);
}

Expr Transforms::result(const Expr& index, const Sample& m) const {
  if (is_identity()) return m(0);
  if (in_integers) return choose(index, integers::result_rows(outputs, m));
  Exprs rows;
  for (int power = 0; power < outputs; ++power) {
    Expr sum = power == 0 ? m(0) : power == outputs - 1 ? m(points() - 1) : Expr();
    int at = 1;
    for (const double p : pairs(points())) {
      const Expr term =
          (power % 2 == 0 ? m(at) + m(at + 1) : m(at) - m(at + 1)) * std::pow(p, power);
      sum = sum.defined() ? term + sum : term;
      at += 2;
    }
    rows.push_back(sum);
  }
  return choose(index, rows);
}

Transforms::Inverse Transforms::inverse(const Expr& tap) const {
  if (is_identity()) return {0, 0, constant(DType::Float32, 1.0)};
  const auto by_tap = [&](const Expr& first, const Expr& middle, const Expr& last) {
    return select(tap == 0, first, select(tap == taps - 1, last, middle));
  };
  const double p = pairs(points())[0];
  return {by_tap(0, 1, points() - 1), by_tap(0, 2, points() - 1),
          cast(DType::Float32, by_tap(1 / scale(points(), 0), 0.5 / p / scale(points(), p), 1.0))};
}

}  // namespace tw::cpu
