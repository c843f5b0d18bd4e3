#include "runner/peak.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/cpu.h"
#include "runtime/measure.h"
#include "runtime/thread_count.h"
#include "runtime/thread_pool.h"

namespace tw::runner {
namespace {

using namespace std::chrono_literals;

// Enough independent chains to fill every multiply-add pipe, and few enough for the registers.
#if defined(__x86_64__)
constexpr int chains = 12;
#else
constexpr int chains = 24;
#endif
constexpr std::int64_t steps_per_item = 1024;

// Several times the last cache of most machines.
constexpr std::int64_t streamed_bytes = std::int64_t{256} << 20;
constexpr std::int64_t page_bytes = 4096;

// A core reads several distant runs of memory faster than one. An item is a page of each.
constexpr std::int64_t streams = 4;
constexpr std::int64_t stream_bytes = streamed_bytes / streams;

/// Keeps the compiler from dropping the work that made `value`.
template <class T>
[[gnu::always_inline]] inline void consume(const T& value) {
  asm volatile("" : : "m"(value));
}

template <class Floats>
struct Vectors {
  using Integers = decltype(Floats{} < Floats{});
  static constexpr std::int64_t bytes = sizeof(Floats);

  template <int... chain>
  [[gnu::always_inline]] static void multiply_add(std::int64_t items,
                                                  std::integer_sequence<int, chain...>) {
    Floats sums[] = {(Floats{} + static_cast<float>(chain + 2))...};
    for (std::int64_t step = 0; step < items * steps_per_item; ++step) {
      ((sums[chain] = sums[chain] * 0.75F + 0.25F), ...);
    }
    consume((sums[chain] + ...));
  }

  [[gnu::always_inline]] static void run(const void* memory, std::int64_t begin, std::int64_t end) {
    if (memory == nullptr)
      return multiply_add(end - begin, std::make_integer_sequence<int, chains>());
    const auto* data = static_cast<const Integers*>(memory);
    Integers sum{};
    for (std::int64_t i = begin * page_bytes / bytes; i < end * page_bytes / bytes; ++i) {
      for (std::int64_t stream = 0; stream < streams; ++stream)
        sum ^= data[i + stream * stream_bytes / bytes];
    }
    const Integers result = sum;
    consume(result);
  }
};

// Each of these reads pages of `memory`, or does multiply-adds if it is null.
void probe_128(void* memory, std::int64_t begin, std::int64_t end, std::int64_t) {
  Vectors<float __attribute__((vector_size(16)))>::run(memory, begin, end);
}

#if defined(__x86_64__)
[[gnu::target("avx2,fma")]] void probe_256(void* memory, std::int64_t begin, std::int64_t end,
                                           std::int64_t) {
  Vectors<float __attribute__((vector_size(32)))>::run(memory, begin, end);
}

[[gnu::target("avx512f")]] void probe_512(void* memory, std::int64_t begin, std::int64_t end,
                                          std::int64_t) {
  Vectors<float __attribute__((vector_size(64)))>::run(memory, begin, end);
}
#endif

struct Probe {
  abi::Task task;
  int lanes;
};

Probe widest_probe() {
#if defined(__x86_64__)
  const std::vector<std::string> features = host_features();
  const auto has = [&](const char* name) { return std::ranges::count(features, name) > 0; };
  if (has("avx512f")) return {probe_512, 16};
  if (has("avx2") && has("fma")) return {probe_256, 8};
#endif
  return {probe_128, 4};
}

/// Billions of items a second, in the best of the passes that fit in 100 ms.
double best_rate(runtime::ThreadPool& pool, abi::Task task, void* memory, std::int64_t items) {
  double best = 0;
  for (const auto deadline = runtime::Clock::now() + 100ms; runtime::Clock::now() < deadline;) {
    const auto begin = runtime::Clock::now();
    pool.parallel_for(task, memory, items);
    const double nanoseconds = runtime::milliseconds(runtime::Clock::now() - begin) * 1e6;
    best = std::max(best, static_cast<double>(items) / nanoseconds);
  }
  return best;
}

}  // namespace

Peak measure_peak(int threads) {
  const auto pool = runtime::ThreadPool::shared(runtime::thread_count(threads));
  const Probe probe = widest_probe();
  const double flops_per_item = 2.0 * probe.lanes * chains * steps_per_item;
  const Array memory(DType::UInt8, {streamed_bytes});
  std::memset(memory.data(), 1, memory.bytes());
  return {
      best_rate(*pool, probe.task, nullptr, std::int64_t{1024} * pool->threads()) * flops_per_item,
      best_rate(*pool, probe.task, memory.data(), stream_bytes / page_bytes) * streams *
          page_bytes};
}

}  // namespace tw::runner
