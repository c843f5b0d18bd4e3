#include "runner/trial_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "runner/elements.h"
#include "support/dtype.h"

namespace tw::runner {
namespace {

/// Made-up elements repeat after this many. It is prime, so no two rows of a tensor are alike.
constexpr std::int64_t period = 65521;

template <class T>
void store(const Array& array, std::int64_t at, T value) {
  array.data<T>()[at] = value;
}

double allowed_error(const Array& expected) {
  double largest = 0;
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    const double value = std::abs(element<double>(expected, i));
    if (std::isfinite(value)) largest = std::max(largest, value);
  }
  const DType type = expected.dtype();
  return largest * (type == DType::BFloat16 ? 0x1p-5 : type == DType::Float16 ? 0x1p-8 : 1e-3);
}

/// A quick test that passes most right results of `Float32`, and no wrong ones.
bool plainly_agrees(const Array& actual, const Array& expected) {
  if (expected.dtype() != DType::Float32) return false;
  const std::int64_t count = expected.size();
  const auto allowed = static_cast<float>(
      allowed_error(Array(DType::Float32, {std::min(count, period)}, expected.data())));
  const float* found = actual.data<float>();
  const float* wanted = expected.data<float>();
  std::int64_t close = 0;
  for (std::int64_t i = 0; i < count; ++i)
    close += std::abs(found[i] - wanted[i]) <= allowed ? 1 : 0;
  return close == count;
}

}  // namespace

Array make_input(const TrialInput& input) {
  const DType type = input.dtype;
  Array array(type, input.shape);
  if (input.contents.bytes() == array.bytes()) {
    std::copy_n(input.contents.data(), array.bytes(), array.data());
    return array;
  }
  std::mt19937_64 random(input.id);
  const float scale = input.is_weights ? 0x1p-27F : 0x1p-23F;
  for (std::int64_t i = 0; i < std::min(period, array.size()); ++i) {
    const std::uint64_t bits = random();
    const float real = static_cast<float>(static_cast<std::int64_t>(bits) >> 40) * scale;
    if (type == DType::Float64) {
      store<double>(array, i, real);
    } else if (type == DType::Float32) {
      store(array, i, real);
    } else if (is_half(type)) {
      store(array, i, float_to_half(type, real));
    } else {
      const std::uint64_t whole = type == DType::Bool || size_of(type) > 2 ? bits & 1 : bits;
      std::memcpy(array.data() + i * size_of(type), &whole, size_of(type));
    }
  }
  const std::size_t block = period * size_of(type);
  for (std::size_t at = block; at < array.bytes(); at += block) {
    std::copy_n(array.data(), std::min(block, array.bytes() - at), array.data() + at);
  }
  return array;
}

std::optional<std::string> find_mismatch(const Array& actual, const Array& expected,
                                         bool are_rounded) {
  if (std::equal(actual.data(), actual.data() + actual.bytes(), expected.data())) return {};
  if (plainly_agrees(actual, expected)) return {};
  const bool exact = !is_float(expected.dtype());
  if (exact && !are_rounded) return "integer results differ from the default's";
  const double allowed = exact ? 1 : allowed_error(expected);
  std::int64_t near_misses = 0;
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    const double found = element<double>(actual, i);
    const double wanted = element<double>(expected, i);
    if (found == wanted || (std::isnan(found) && std::isnan(wanted))) continue;
    if (std::abs(found - wanted) <= allowed && (!exact || ++near_misses <= expected.size() / 100)) {
      continue;
    }
    return fmt::format("element {} is {:g}, but should be {:g}", i, found, wanted);
  }
  return {};
}

}  // namespace tw::runner
