#include "strategy/cpu/winograd_integers.h"

#include <algorithm>
#include <cstdlib>

namespace tw::cpu::integers {
namespace {

// The transforms multiply the result by 2 * 2 or by 24 * 24, which is 9 * 64. The inverse of 9
// modulo 2^32 takes that out again, but each factor of 2 costs a bit.
constexpr std::int32_t ninth = 0x38e38e39;

int lost_bits(int outputs) { return outputs == 2 ? 2 : 6; }

/// The most that the magnitudes of one filter's weights add up to.
std::int64_t heaviest_filter(const Value& weights, std::int64_t length) {
  if (!weights.constant) return 128 * length;
  const std::int8_t* w = weights.constant->data<std::int8_t>();
  std::int64_t most = 0;
  for (std::int64_t first = 0; first < weights.constant->size(); first += length) {
    std::int64_t total = 0;
    for (std::int64_t i = first; i < first + length; ++i) total += std::abs(w[i]);
    most = std::max(most, total);
  }
  return most;
}

}  // namespace

Exprs data_rows(int outputs, const Sample& d) {
  if (outputs == 2) return {d(0) - d(2), d(2) + d(1), d(2) - d(1), d(3) - d(1)};
  const Expr even = d(4) - d(2) * 4;
  const Expr odd = d(3) - d(1) * 4;
  const Expr far_even = d(4) - d(2);
  const Expr far_odd = (d(3) - d(1)) * 2;
  return {(d(0) - d(2)) * 4 + far_even, even + odd,         even - odd,
          far_even + far_odd,           far_even - far_odd, d(5) - d(3) - far_odd * 2};
}

Exprs weight_rows(int outputs, const Sample& g) {
  const Expr ends = g(0) + g(2);
  if (outputs == 2) return {g(0) * 2, ends + g(1), ends - g(1), g(2) * 2};
  const Expr far = g(0) + g(2) * 4;
  // The last row lacks a factor of 4, with which it would not fit.
  return {g(0) * 6,       (ends + g(1)) * -4, (ends - g(1)) * -4,
          far + g(1) * 2, far - g(1) * 2,     g(2) * 6};
}

Exprs result_rows(int outputs, const Sample& m) {
  const Expr even = m(1) + m(2);
  const Expr odd = m(1) - m(2);
  if (outputs == 2) return {m(0) + even, odd + m(3)};
  const Expr far_even = m(3) + m(4);
  const Expr far_odd = (m(3) - m(4)) * 2;
  return {m(0) + even + far_even, odd + far_odd, even + far_even * 4, odd + (far_odd + m(5)) * 4};
}

Expr unscaled(int outputs, const Expr& multiple) {
  return (outputs == 2 ? multiple : multiple * ninth) >> lost_bits(outputs);
}

bool is_exact(int outputs, const Graph& graph, const Convolution& conv) {
  const Value& weights = graph[conv.weights];
  const auto channels = as_integer(conv.channels);
  return weights.dtype == DType::Int8 && channels &&
         heaviest_filter(weights, 9 * *channels) * UINT8_MAX <= INT32_MAX >> lost_bits(outputs);
}

}  // namespace tw::cpu::integers
