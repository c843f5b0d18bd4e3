#include "runner/trial.h"

#include <algorithm>
#include <map>

#include "runner/trial_data.h"
#include "runtime/measure.h"
#include "runtime/thread_count.h"
#include "runtime/thread_pool.h"
#include "support/dtype.h"
#include "support/text.h"

namespace tw::runner {
namespace {

using runtime::Clock;

/// More than the largest caches hold.
constexpr std::int64_t max_footprint = 256 << 20;
constexpr std::size_t weights_alignment = 64;

constexpr std::size_t min_pairs = 5;
constexpr std::size_t max_pairs = 2000;

/// A candidate this many times slower in each of its first runs is not timed further.
constexpr double hopeless = 1.3;
constexpr std::size_t pairs_to_despair = 3;

/// Runs that take this long in all are not slow by accident.
constexpr double telling_ms = 10;

/// A kernel that takes this long is run as seldom as can be.
constexpr double slow_ms = 100;

double quantile(std::vector<double> values, double share) {
  const auto at = values.begin() + static_cast<int>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, at);
  return *at;
}

bool same_bytes(const Array& a, const Array& b) { return bytes_text(a) == bytes_text(b); }

bool same_input(const TrialInput& a, const TrialInput& b) {
  return a.id == b.id && a.dtype == b.dtype && a.shape == b.shape && a.is_weights == b.is_weights &&
         same_bytes(a.contents, b.contents) && same_bytes(a.packing, b.packing);
}

bool same_contender(const Contender& a, const Contender& b) {
  return same_bytes(a.library, b.library) && std::ranges::equal(a.inputs, b.inputs, same_input);
}

void clear(const Array& array) { std::fill_n(array.data(), array.bytes(), std::byte()); }

std::vector<Array> zeros_like(std::span<const Array> arrays) {
  std::vector<Array> result;
  for (const Array& array : arrays) clear(result.emplace_back(array.dtype(), array.shape()));
  return result;
}

}  // namespace

class TrialBench::Side {
 public:
  Side(const Contender& contender, int threads, std::map<std::int64_t, Array>& samples)
      : session(std::make_shared<runtime::Library>(std::span(&contender.library, 1)), threads) {
    for (const TrialInput& input : contender.inputs) {
      if (!samples.contains(input.id)) samples[input.id] = make_input(input);
      Array array = samples[input.id].reshaped(input.shape);
      if (input.packing.bytes() > 0)
        array = runtime::run_once({&input.packing, 1}, {&array, 1}, threads).at(0);
      inputs.push_back(array);
    }
    std::size_t largest = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (contender.inputs[i].is_weights) largest = std::max(largest, inputs[i].bytes());
    }
    for (std::size_t i = 0; i < inputs.size() && session.metadata().device.kind.empty(); ++i) {
      // Other integers may be indices, which cannot be just any bytes.
      const TrialInput& input = contender.inputs[i];
      const bool takes_any =
          is_float(input.dtype) || (size_of(input.dtype) == 1 && inputs[i].bytes() == largest);
      if (!input.is_weights || !takes_any || inputs[i].bytes() > max_footprint / 2) continue;
      streamed.push_back(i);
      streamed_bytes += static_cast<std::int64_t>(inputs[i].bytes() + weights_alignment);
    }
  }

  /// The milliseconds of the kernel alone.
  double run(std::span<const Array> out) {
    events_.clear();
    session.run(inputs, out, &events_);
    double ms = 1e-6;
    for (const runtime::KernelEvent& event : events_) {
      ms += runtime::milliseconds(event.end - event.begin);
    }
    return ms;
  }

  runtime::Session session;
  std::vector<Array> inputs;
  std::vector<std::size_t> streamed;  ///< The inputs that are weights, and cold when timed.
  std::int64_t streamed_bytes = 0;

 private:
  std::vector<runtime::KernelEvent> events_;
};

/// A baseline with its inputs and its results. Making these can take longer than all the timing.
struct TrialBench::Reference {
  Reference(const Contender& contender, int threads)
      : contender(contender), threads(threads), side(contender, threads, samples) {
    const Clock::time_point start = Clock::now();
    actual = side.session.run(side.inputs);
    ms = runtime::milliseconds(Clock::now() - start);
  }

  /// Makes `expected` known, and `actual` ready for a candidate.
  void prepare() {
    // A kernel that writes into a larger tensor leaves the rest of it as it was.
    if (expected.empty()) {
      expected = zeros_like(actual);
      ms = side.run(expected);
    }
    std::ranges::for_each(actual, clear);
  }

  Contender contender;
  int threads;
  std::map<std::int64_t, Array> samples;
  Side side;
  std::vector<Array> expected, actual;
  double ms = 0;
};

void TrialBench::grow_weights(std::int64_t bytes) {
  weights_used_ = bytes;
  if (weights_.bytes() >= weights_used_) return;
  weights_ = Array();
  weights_ = make_input({.shape = {bytes / size_of(DType::Float32) + 1}, .is_weights = true});
  cursors_ = {};
}

/// Each side reads on through a half of its own. A kernel prefetches past the end of its weights
/// for the next layer, and in one stream that would favour the side that does not.
Array TrialBench::cold_weights(const Array& like, int side) {
  const std::size_t half = weights_used_ / 2 / weights_alignment * weights_alignment;
  std::size_t& cursor = cursors_.at(side);
  if (cursor + like.bytes() > half) cursor = 0;
  Array view(like.dtype(), like.shape(), weights_.data() + side * half + cursor);
  cursor += (like.bytes() + weights_alignment - 1) / weights_alignment * weights_alignment;
  return view;
}

void TrialBench::evict_all_but(std::span<const Array> inputs) const {
  const auto touch = [](const volatile std::byte* bytes, std::size_t count) {
    for (std::size_t i = 0; i < count; i += weights_alignment)
      static_cast<void>(std::byte{bytes[i]});
  };
  touch(weights_.data(), weights_used_);
  for (const Array& input : inputs) touch(input.data(), input.bytes());
}

TrialResult TrialBench::race(const Trial& trial, Side& baseline, Side& candidate,
                             std::span<const Array> out) {
  grow_weights(std::max({std::min(trial.footprint, max_footprint), 2 * baseline.streamed_bytes,
                         2 * candidate.streamed_bytes}));
  const auto time = [&](Side& side) {
    for (const std::size_t i : side.streamed)
      side.inputs[i] = cold_weights(side.inputs[i], &side == &baseline ? 0 : 1);
    if (trial.holds_weights) evict_all_but(side.inputs);
    return side.run(out);
  };
  const Deadline enough = seconds_from_now(trial.seconds);
  const Deadline fair = seconds_from_now(trial.seconds / 3);
  const Deadline too_long = seconds_from_now(trial.timeout / 4);
  std::vector<double> ours;
  std::vector<double> theirs;
  std::vector<double> ratios;
  std::size_t wins = 0;
  double spent_ms = 0;
  do {
    theirs.push_back(time(baseline));
    ours.push_back(time(candidate));
    ratios.push_back(theirs.back() / ours.back());
    wins += ratios.back() > 1 ? 1 : 0;
    spent_ms += ours.back();
    const bool has_had_turns = ours.size() >= pairs_to_despair;
    if ((has_had_turns || spent_ms > telling_ms) && wins == 0 &&
        std::ranges::max(ratios) * hopeless < 1) {
      break;
    }
    // How far behind a candidate is matters less than that it is.
    if (has_had_turns && 4 * wins < ours.size() && Clock::now() > fair) break;
  } while (ours.size() < max_pairs && Clock::now() < (ours.size() < min_pairs ? too_long : enough));
  // A gain counts only as far as both the quiet runs and the typical pair show it.
  const double ms = quantile(ours, 0.25);
  const double speedup = std::min(quantile(theirs, 0.25) / ms, quantile(ratios, 0.5));
  return {.status = "ok", .ms = ms, .baseline_ms = ms * speedup};
}

TrialResult TrialBench::run(const Trial& trial) try {
  const int threads = runtime::thread_count(trial.threads);
  pool_ = runtime::ThreadPool::shared(threads);
  if (trial.is_model) {
    reference_.reset();
    return race_models(trial);
  }
  // Whatever fails may have damaged the reference, which is kept only at the end.
  std::shared_ptr<Reference> reference = std::move(reference_);
  if (!reference || reference->threads != threads ||
      !same_contender(reference->contender, trial.baseline)) {
    reference.reset();
    reference = std::make_shared<Reference>(trial.baseline, threads);
  }
  if (reference->ms > slow_ms && same_contender(trial.baseline, trial.candidate)) {
    reference_ = reference;
    return {.status = "ok", .ms = reference->ms, .baseline_ms = reference->ms, .threads = threads};
  }
  reference->prepare();
  Side candidate(trial.candidate, threads, reference->samples);
  const bool reads_floats = std::ranges::any_of(
      reference->samples, [](const auto& sample) { return is_float(sample.second.dtype()); });
  const double ms = candidate.run(reference->actual);
  for (std::size_t i = 0; i < reference->expected.size(); ++i) {
    if (const auto mismatch =
            find_mismatch(reference->actual[i], reference->expected[i], reads_floats)) {
      return {.status = "wrong", .message = *mismatch, .threads = threads};
    }
  }
  const bool is_plain = ms > 2 * telling_ms + 4 * reference->ms || reference->ms > slow_ms + 2 * ms;
  TrialResult result = is_plain ? TrialResult{"ok", "", ms, reference->ms}
                                : race(trial, reference->side, candidate, reference->actual);
  result.threads = threads;
  reference_ = reference;
  return result;
} catch (const Unsupported&) {
  throw;
} catch (const std::exception& error) {
  return {.status = "failed", .message = error.what()};
}

}  // namespace tw::runner
