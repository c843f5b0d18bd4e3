#include "runtime/measure.h"

#include <algorithm>
#include <functional>

namespace tw::runtime {
namespace {

using namespace std::chrono_literals;

constexpr int min_runs = 5;
constexpr int max_benchmark_runs = 10000;
constexpr int max_profile_runs = 200;

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// The first runs fault in the weights and the slots, and wake the workers.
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
