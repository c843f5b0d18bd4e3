#include "runtime/measure.h"

#include <algorithm>
#include <functional>
#include <random>

#include "runtime/inputs.h"
#include "support/dtype.h"

namespace tw::runtime {
namespace {

using namespace std::chrono_literals;

constexpr int min_runs = 5;
constexpr int max_benchmark_runs = 10000;
constexpr int max_profile_runs = 200;

template <class T, class Next>
void fill(const Array& array, const Next& next) {
  std::generate_n(array.data<T>(), array.size(), next);
}

void fill_sample(const Array& array, std::mt19937& random) {
  const DType type = array.dtype();
  const auto real = [&] { return std::uniform_real_distribution<float>(0, 1)(random); };
  if (type == DType::Float64) return fill<double>(array, real);
  if (type == DType::Float32) return fill<float>(array, real);
  if (is_half(type)) return fill<std::uint16_t>(array, [&] { return float_to_half(type, real()); });
  if (type == DType::Bool) return fill<bool>(array, [] { return true; });
  if (size_of(type) == 8) return fill<std::int64_t>(array, [] { return 1; });
  if (size_of(type) == 4) return fill<std::int32_t>(array, [] { return 1; });
  std::generate_n(array.data<std::uint8_t>(), array.bytes(), std::ref(random));
}

/// The size of `dim`, going by the first of the given inputs that has it.
std::int64_t sample_size(const Dim& dim, const Metadata& metadata,
                         const std::map<std::string, Array>& given) {
  if (const auto* size = std::get_if<std::int64_t>(&dim)) return *size;
  for (const TensorInfo& input : metadata.inputs) {
    const auto feed = given.find(input.name);
    if (feed == given.end() || feed->second.shape().size() != input.shape.size()) continue;
    const auto axis = std::ranges::find(input.shape, dim);
    if (axis != input.shape.end()) return feed->second.shape()[axis - input.shape.begin()];
  }
  return 1;
}

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// The first runs fault in the weights and the arena, and wake the workers.
void warm_up(Session& session, std::span<const Array> inputs) {
  const Clock::time_point deadline = Clock::now() + 50ms;
  do {
    session.run_from(session.state(), inputs);
  } while (Clock::now() < deadline);
}

void repeat(int max_runs, const std::function<void()>& run) {
  const Clock::time_point deadline = Clock::now() + 1s;
  for (int i = 0; i < min_runs || (i < max_runs && Clock::now() < deadline); ++i) run();
}

}  // namespace

double milliseconds(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

std::vector<Array> sample_inputs(const Metadata& metadata, std::map<std::string, Array> given) {
  std::mt19937 random;
  for (const TensorInfo& input : metadata.inputs) {
    if (given.contains(input.name)) continue;
    std::vector<std::int64_t> shape;
    shape.reserve(input.shape.size());
    for (const Dim& dim : input.shape) shape.push_back(sample_size(dim, metadata, given));
    const Array sample(input.dtype, shape);
    fill_sample(sample, random);
    given[input.name] = sample;
  }
  return order_inputs(metadata, given);
}

Timing benchmark(Session& session, std::span<const Array> inputs) {
  warm_up(session, inputs);
  std::vector<double> times;
  repeat(max_benchmark_runs, [&] {
    const Clock::time_point begin = Clock::now();
    session.run_from(session.state(), inputs);
    times.push_back(milliseconds(Clock::now() - begin));
  });
  return {median(times), std::ranges::min(times), std::ssize(times)};
}

Profile profile(Session& session, std::span<const Array> inputs) {
  Profile result;
  for (const KernelInfo& kernel : session.metadata().kernels) result.kernels.push_back({kernel});
  std::vector<std::vector<double>> times(result.kernels.size());
  warm_up(session, inputs);
  repeat(max_profile_runs, [&] {
    result.events.clear();
    session.run_from(session.state(), inputs, {}, &result.events);
    for (std::vector<double>& kernel_times : times) kernel_times.push_back(0);
    for (const KernelEvent& event : result.events) {
      times.at(event.kernel).back() += milliseconds(event.end - event.begin);
    }
  });

  for (const KernelEvent& event : result.events) {
    KernelProfile& kernel = result.kernels[event.kernel];
    ++kernel.calls;
    kernel.flops += event.flops;
    kernel.bytes += event.bytes;
  }
  double total = 0;
  for (std::size_t i = 0; i < times.size(); ++i) total += result.kernels[i].ms = median(times[i]);
  for (KernelProfile& kernel : result.kernels) kernel.share = total > 0 ? kernel.ms / total : 0;
  return result;
}

}  // namespace tw::runtime
