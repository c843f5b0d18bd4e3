// The loop of tuning: propose, compile, measure, record.
#include "tilewright/tune.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <list>

#include "codegen/codegen.h"
#include "driver/jobs.h"
#include "driver/network.h"
#include "runtime/thread_count.h"
#include "strategy/searched_schedule.h"
#include "support/text.h"
#include "tune/measurer.h"
#include "tune/model_check.h"
#include "tune/progress.h"
#include "tune/resume.h"

namespace tw {
namespace tuning {
namespace {

using Clock = std::chrono::steady_clock;
using runner::TrialResult;

constexpr double default_seconds = 60;

/// How long after the budget a trial that has been started is still waited for.
constexpr double seconds_of_overtime = 4;

/// Compiling never overlaps with measuring, which it would disturb.
void compile_all(std::size_t count, const std::function<void(std::size_t)>& job) {
  run_jobs(count, runtime::thread_count(0), job);
}

class Tuner {
 public:
  Tuner(const TuneOptions& options, Workload workload, Clock::time_point start)
      : options_(options),
        workload_(std::move(workload)),
        start_(start),
        seconds_(options.seconds > 0  ? std::max(options.seconds, elapsed())
                 : options.trials > 0 ? HUGE_VAL
                                      : default_seconds),
        writer_(options.records),
        progress_(options.log),
        measurer_(options, workload_.footprint,
                  [this] {
                    return is_interrupted() ||
                           (is_searching_ && elapsed() > seconds_ + seconds_of_overtime);
                  }),
        check_(workload_, efforts_, measurer_, writer_, progress_) {
    const Records earlier(options.records, log_or_default(options.log));
    for (const Task& task : workload_.tasks) {
      std::vector<Record> records = earlier.of(task.key);
      const std::uint64_t seed =
          options.seed ? *options.seed + efforts_.size() : std::random_device()();
      Effort& effort = efforts_.emplace_back(
          Effort{task, Search(task, options.guided, seed), std::move(records)});
      for (const Record& record : effort.improvements()) effort.inherited.insert(record.identity());
    }
    efforts_.sort(
        [](const Effort& a, const Effort& b) { return size_of(a.task) > size_of(b.task); });
  }

  TuneReport run() {
    try {
      batch_ = std::max(3 * std::min(runtime::thread_count(0), 8), measurer_.devices());
      // However short the budget, the heaviest kernels are measured.
      std::vector<Effort*> wanted;
      for (Effort& effort : efforts_) {
        if (effort.task.is_wanted) wanted.push_back(&effort);
      }
      for (std::size_t i = 0; i < wanted.size() && (i == 0 || has_time()); i += batch_)
        begin(std::span(wanted).subspan(i, std::min(batch_, wanted.size() - i)));
      for (Effort& effort : efforts_) measure_rivals(effort);
      while (has_time() && search()) check_.prepare(seconds_);
      is_searching_ = false;
      if (!is_interrupted()) check_.run(elapsed());
    } catch (const std::exception&) {
      if (!is_interrupted()) throw;
    }
    const TuneReport result = report();
    progress_.finish(result);
    if (!last_failure_.empty() && std::ranges::none_of(efforts_, &Effort::is_measured))
      throw Error("no kernel could be measured: " + last_failure_);
    return result;
  }

 private:
  /// A rough time, until there is a measured one. A byte takes as long as ten operations.
  static double size_of(const Task& task) {
    return static_cast<double>(task.uses) * (task.flops + 10 * task.bytes);
  }

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  bool has_time() { return elapsed() < seconds_ - check_.reserved_seconds() && !is_interrupted(); }
  bool is_interrupted() {
    return interrupted_ = interrupted_ || (options_.interrupted && options_.interrupted());
  }

  void begin(std::span<Effort* const> efforts) {
    std::vector<Attempt> attempts(efforts.size());
    compile_all(efforts.size(),
                [&](std::size_t i) { attempts[i] = resume(*efforts[i], target_, threads_); });
    std::erase_if(attempts, [](const Attempt& attempt) { return !attempt.trial; });
    measure_known_code(attempts);
    for (Effort* effort : efforts)
      measure_known_code(unfinished_attempts(*effort, target_, threads_));
  }

  void measure_rivals(Effort& effort) {
    for (const Rival& rival : effort.task.rivals) {
      Attempt attempt = effort.attempt_for(
          {.implementation = rival.name, .trace = "null", .outcome = Outcome::Remeasured});
      if (!has_time() || !effort.is_measured() || !effort.note_tried(attempt.record, nullptr))
        continue;
      attempt.trial = rival.compile();
      if (attempt.trial) measure_known_code({attempt});
    }
  }

  /// Each task gets trials in proportion to its share of the time.
  Effort* most_deserving() {
    const auto claim = [](const Effort& effort) {
      return effort.is_open() ? effort.weight() / (effort.spent + 2) : 0;
    };
    const auto best = std::ranges::max_element(efforts_, {}, claim);
    return best != efforts_.end() && best->is_open() ? &*best : nullptr;
  }

  /// The alternatives for one trial.
  using Turn = std::pair<Effort*, std::vector<Proposal>>;

  std::vector<Turn> propose() {
    std::vector<Turn> proposals;
    const std::size_t count =
        options_.trials > 0 ? std::min<std::size_t>(batch_, options_.trials - trials_) : batch_;
    while (proposals.size() < count) {
      Effort* effort = most_deserving();
      if (effort == nullptr) break;
      if (std::vector<Proposal> alternatives = effort->search.propose(); !alternatives.empty()) {
        proposals.emplace_back(effort, std::move(alternatives));
        effort->spent += 1;
      } else {
        effort->repeats = max_repeats;
      }
    }
    return proposals;
  }

  /// Compiles the proposals, and gives those that are new code.
  std::vector<Attempt> build(std::span<const Turn> proposals) {
    std::vector<Attempt> built(proposals.size());
    compile_all(built.size(), [&](std::size_t i) {
      built[i] = proposals[i].first->first_attempt(proposals[i].second);
    });
    std::vector<Attempt> attempts;
    for (std::size_t i = 0; i < built.size(); ++i) {
      Effort& effort = *built[i].effort;
      const Record& record = built[i].record;
      const Proposal& first = proposals[i].second[0];
      if (record.trace.empty() && first.wishes.empty() && !is_searched(first.implementation->name))
        progress_.say(fmt::format("warning: {}: {}", printable(effort.task.name), record.message));
      if (!record.trace.empty()) effort.search.note_built(record);
      const runner::Contender* code = built[i].trial ? &built[i].trial->candidate : nullptr;
      if (record.trace.empty() || !effort.note_tried(record, code)) {
        effort.repeats += record.trace.empty() ? 1 : repeats_per_compile;
        effort.spent -= 0.8;
        continue;
      }
      effort.repeats = 0;
      if (built[i].trial) {
        attempts.push_back(std::move(built[i]));
      } else {
        conclude(built[i], {"failed", record.message}, true);
      }
    }
    return attempts;
  }

  /// One batch of candidates. Says whether there was any.
  bool search() {
    const auto proposals = propose();
    std::vector<Attempt> attempts = build(proposals);
    measurer_.measure(attempts, [&](Attempt& attempt, const TrialResult& result) {
      conclude(attempt, result, true);
    });
    std::ranges::sort(attempts, std::greater(),
                      [](const Attempt& a) { return a.record.speedup(); });
    for (const Attempt& attempt : attempts) {
      Effort& effort = *attempt.effort;
      if (attempt.record.ms == 0 || !effort.is_unconfirmed(attempt.record)) continue;
      Attempt second = effort.second_attempt(attempt.record, attempt.trial.value().candidate);
      second.cycles = attempt.cycles;
      measure_known_code({std::move(second)});
    }
    return !proposals.empty();
  }

  /// Defaults, libraries and second measurements, which do not count as trials.
  void measure_known_code(std::vector<Attempt> attempts) {
    measurer_.measure_twice_if_lost(
        std::move(attempts),
        [&](Attempt& attempt, const TrialResult& result) { conclude(attempt, result, false); });
  }

  void conclude(Attempt& attempt, const TrialResult& result, bool is_candidate) {
    Effort& effort = *attempt.effort;
    const Record& record = attempt.record;
    const bool is_default = record.outcome == Outcome::Default;
    complete_record(attempt, result);
    const bool succeeded = record.ms > 0;
    writer_.append(record);
    effort.note_measured(attempt);
    if (is_candidate) {
      ++effort.trials;
      ++trials_;
      failures_ += succeeded ? 0 : 1;
    }
    if (record.outcome == Outcome::Wrong || (is_default && !succeeded)) {
      last_failure_ = printable(record.message);
      progress_.say(fmt::format(
          "warning: {}: {} is set aside: {}", printable(effort.task.name),
          is_default ? "the kernel" : "a candidate of " + printable(record.implementation),
          last_failure_));
    }
    const double by_trials =
        options_.trials > 0 ? static_cast<double>(trials_) / static_cast<double>(options_.trials)
                            : 0;
    progress_.show(report(), std::max(elapsed() / seconds_, by_trials));
  }

  TuneReport report() const {
    TuneReport result{
        .trials = trials_, .failures = failures_, .seconds = elapsed(), .sizes = workload_.sizes};
    for (const Effort& effort : efforts_) {
      if (effort.task.is_wanted) result.kernels.push_back(effort.summary());
    }
    std::ranges::stable_sort(result.kernels, std::greater(), [](const TunedKernel& kernel) {
      return static_cast<double>(kernel.uses) * kernel.before_ms;
    });
    std::tie(result.before_ms, result.after_ms) =
        workload_.compile ? check_.times()
                          : std::pair(result.kernels[0].before_ms, result.kernels[0].after_ms);
    return result;
  }

  const TuneOptions& options_;
  const Target target_ = resolve_target(options_.target, options_.precision);
  /// Those that run a trial. It is 0 if another machine chooses them.
  const int threads_ = options_.runner.empty() && options_.cluster.empty()
                           ? runtime::thread_count(options_.threads)
                           : options_.threads;
  const Workload workload_;
  const Clock::time_point start_;
  const double seconds_;
  RecordWriter writer_;
  Progress progress_;
  Measurer measurer_;
  std::list<Effort> efforts_;
  ModelCheck check_;
  std::size_t batch_ = 1;
  std::int64_t trials_ = 0, failures_ = 0;
  std::string last_failure_;
  bool is_searching_ = true, interrupted_ = false;
};

template <class Source>
TuneReport tune_source(const Source& source, const TuneOptions& options) {
  const Clock::time_point start = Clock::now();
  if (!(options.seconds >= 0) || options.trials < 0 || !(options.timeout > 0))
    throw InvalidInput("the seconds, the trials and the timeout of tuning must be positive");
  runtime::thread_count(options.threads);
  const Target target = resolve_target(options.target, options.precision);
  return Tuner(options, find_tasks(source, options, target), start).run();
}

}  // namespace
}  // namespace tuning

TuneReport tune(const Network& network, const TuneOptions& options) {
  const SourceFiles& files = source_files_of(network);
  files.check_spared_by(options.records);
  return files.while_unchanged([&] { return tuning::tune_source(network, options); });
}

TuneReport tune(const Schedule& schedule, const TuneOptions& options) {
  TuneOptions own = options;
  if (own.target.empty()) own.target = state_of(schedule).target;
  return tuning::tune_source(schedule, own);
}

}  // namespace tw
