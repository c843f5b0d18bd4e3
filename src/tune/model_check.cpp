#include "tune/model_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "support/text.h"

namespace tw::tuning {
namespace {

/// The runs that a worker needs at least, of both builds together.
constexpr double min_runs = 30;

double seconds_to_measure(double budget) { return std::clamp(budget / 20, 0.1, 4.0); }

}  // namespace

bool ModelCheck::changes_model() const {
  return workload_.compile && std::ranges::any_of(efforts_, [](const Effort& effort) {
           return !effort.task.rivals.empty() || !effort.improvements().empty();
         });
}

double ModelCheck::expected_ms() const {
  double ms = 0;
  for (const Effort& effort : efforts_)
    ms += static_cast<double>(effort.task.uses) * effort.standard.ms;
  return ms;
}

void ModelCheck::prepare(double budget) {
  if (untuned_ || !changes_model()) return;
  const auto start = std::chrono::steady_clock::now();
  untuned_ = workload_.compile(false);
  const std::chrono::duration<double> compiling = std::chrono::steady_clock::now() - start;
  const double measuring = std::max(seconds_to_measure(budget), min_runs * expected_ms() / 1000);
  reserved_seconds_ = std::min(compiling.count() + measuring, budget / 2);
}

/// Says whether there was anything to withdraw.
bool ModelCheck::withdraw(bool spares_inherited, double speedup) {
  int count = 0;
  for (Effort& effort : efforts_) {
    std::vector<Record> records = effort.improvements();
    std::erase_if(records, [&](const Record& record) {
      return spares_inherited && effort.inherited.contains(record.identity());
    });
    for (const Record& record : records) writer_.append(effort.withdraw(record, speedup));
    count += records.empty() ? 0 : 1;
  }
  if (count > 0) {
    progress_.say(fmt::format(
        "the whole model ran at {:.3f}x with the records, so the {} of {} kernel(s) are withdrawn",
        speedup, spares_inherited ? "new winners" : "earlier winners", count));
  }
  return count > 0;
}

/// As in a compile without records, the first of them that accepts a kernel then computes it.
void ModelCheck::restore_rivals() {
  for (Effort& effort : efforts_) {
    const std::vector<Rival>& rivals = effort.task.rivals;
    const auto first = std::ranges::find_if(
        rivals, [](const Rival& rival) { return rival.compile().has_value(); });
    if (first == rivals.end()) continue;
    if (const std::optional<Record> record = effort.yield_to(*first)) writer_.append(*record);
  }
}

void ModelCheck::run(double seconds_spent) {
  const auto measure = [&](const runner::Contender& other) {
    return measurer_.measure_model({untuned_.value(), other}, seconds_to_measure(seconds_spent),
                                   expected_ms());
  };
  const auto has_run = [](const auto& result) {
    return result && result->status == "ok" && result->ms > 0;
  };
  while (changes_model()) {
    prepare(seconds_spent);
    before_ms_ = after_ms_ = 0;
    const auto result = measure(workload_.compile(true));
    if (!result) return;
    // If the model fails only with the records, they are to blame.
    const auto untuned = has_run(result) ? result : measure(untuned_.value());
    if (!has_run(untuned)) {
      return progress_.say(
          "warning: the whole model could not be measured, so its gain is unknown: " +
          printable(result->message));
    }
    const double speedup = has_run(result) ? result->baseline_ms / result->ms : 0;
    before_ms_ = untuned.value().baseline_ms;
    after_ms_ = before_ms_ / std::max(speedup, 1.0);
    if (speedup >= 1) return;
    // What earlier runs have found may still be good, and is then measured alone.
    if (withdraw(true, speedup) || withdraw(false, speedup)) continue;
    // The two builds may be the same by now, so noise must not count.
    if (speedup * min_speedup < 1) restore_rivals();
    return;
  }
}

}  // namespace tw::tuning
