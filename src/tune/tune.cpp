// The loop of tuning: propose, compile, measure, record.
#include "tilewright/tune.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <list>
#include <set>

#include "codegen/codegen.h"
#include "runtime/thread_count.h"
#include "support/text.h"
#include "tune/progress.h"
#include "tune/search.h"
#include "tune/workers.h"

namespace tw {
namespace tuning {
namespace {

using Clock = std::chrono::steady_clock;
using runner::Contender;
using runner::Trial;
using runner::TrialResult;

constexpr double default_seconds = 60;
constexpr double seconds_to_measure = 0.03;
constexpr double seconds_to_remeasure = 0.2;

/// How long after the budget a trial that has been started is still waited for.
constexpr double seconds_of_overtime = 4;

/// A task is over once so many of its proposals in a row have turned out to be old code.
constexpr int max_repeats = 40;

/// What is known of one task.
struct Effort {
  const Task& task;
  Search search;
  std::vector<Record> records;
  std::set<std::string> identities;  ///< Of all that have been tried.
  std::set<std::string> libraries;   ///< By `code_of`, since different steps can give one code.
  Record standard;                   ///< The default.
  Record leader;                     ///< The fastest generated code that has been confirmed.
  std::optional<Contender> standard_code, leader_code;
  std::int64_t trials = 0;
  double spent = 0;  ///< In trials, but a gain halves it.
  int repeats = 0;

  bool is_open() const { return standard.ms > 0 && repeats < max_repeats; }
  double weight() const { return static_cast<double>(task.uses) * standard.ms / leader.speedup(); }
};

/// A record that lacks only its times, and the code to measure for it.
struct Attempt {
  Effort* effort;
  Record record;
  std::optional<Trial> trial;  ///< None if it could not be compiled.
  double baseline_speedup = 1;
};

/// Runs the jobs at once. Compiling never overlaps with measuring, which it would disturb.
template <class Job>
void for_each_at_once(std::size_t count, const Job& job) {
  std::vector<std::future<void>> jobs;
  for (std::size_t i = 0; i < count; ++i) jobs.push_back(std::async(std::launch::async, job, i));
  for (std::future<void>& each : jobs) each.get();
}

std::string code_of(const Record& record, const Contender& code) {
  return record.implementation + fingerprint(bytes_text(code.library));
}

Outcome failure_of(const TrialResult& result) {
  return result.status == "wrong"     ? Outcome::Wrong
         : result.status == "crashed" ? Outcome::Crashed
         : result.status == "timeout" ? Outcome::Timeout
                                      : Outcome::Failed;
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
        workers_(options, [this] {
          return is_interrupted() || elapsed() > seconds_ + seconds_of_overtime;
        }) {
    const Records earlier(options.records, log_or_default(options.log));
    try {
      if (options.guided) model_.emplace();
    } catch (const Unsupported& error) {
      progress_.say(fmt::format("warning: the search has no cost model: {}", error.what()));
    }
    for (const auto& [key, records] : earlier.all()) {
      if (!model_ || workload_.tasks.empty() || key.first != workload_.tasks[0].key.target)
        continue;
      for (const Record& record : records) model_->add(record);
    }
    for (const Task& task : workload_.tasks) {
      std::vector<Record> records = earlier.of(task.key);
      const std::uint64_t seed =
          options.seed ? *options.seed + efforts_.size() : std::random_device()();
      efforts_.push_back({task, Search(task, options.guided, seed), std::move(records)});
    }
    efforts_.sort(
        [](const Effort& a, const Effort& b) { return size_of(a.task) > size_of(b.task); });
  }

  TuneReport run() {
    try {
      batch_ = std::max(2 * std::min(runtime::thread_count(0), 8), workers_.devices());
      // However short the budget, the heaviest kernels are measured.
      for (auto next = efforts_.begin();
           next != efforts_.end() && (next == efforts_.begin() || has_time());) {
        std::vector<Effort*> some;
        while (next != efforts_.end() && some.size() < batch_) some.push_back(&*next++);
        begin(some);
      }
      for (Effort& effort : efforts_) measure_rivals(effort);
      while (has_time() && search()) {
      }
    } catch (const Error&) {
      if (!is_interrupted()) throw;
    }
    const TuneReport result = report();
    progress_.finish(result);
    const auto is_measured = [](const Effort& effort) { return effort.standard.ms > 0; };
    if (!last_failure_.empty() && std::ranges::none_of(efforts_, is_measured))
      throw Error("no kernel could be measured: " + last_failure_);
    return result;
  }

 private:
  /// A rough time, until there is a measured one. A byte takes as long as ten operations.
  static double size_of(const Task& task) {
    return static_cast<double>(task.uses) * (task.flops + 10 * task.bytes);
  }

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  bool has_time() { return elapsed() < seconds_ && !is_interrupted(); }
  bool is_interrupted() {
    return interrupted_ = interrupted_ || (options_.interrupted && options_.interrupted());
  }

  Attempt attempt_for(Effort& effort, Record record) const {
    record.key = effort.task.key;
    record.flops = effort.task.flops;
    record.bytes = effort.task.bytes;
    record.baseline = effort.standard.baseline;
    return {&effort, std::move(record)};
  }

  /// Compiles the default, and takes up what earlier runs have found.
  Attempt resume(Effort& effort) const {
    const Variant standard = make_variant(effort.task.ways[0]);
    effort.standard.baseline = standard.record.identity();
    Attempt attempt = attempt_for(effort, standard.record);
    attempt.record.outcome = Outcome::Default;
    effort.standard_code = effort.task.compile(standard.kernel);
    effort.libraries.insert(code_of(standard.record, *effort.standard_code));
    effort.search.note_built(standard.record);
    effort.identities.insert(standard.record.identity());
    std::erase_if(effort.records, [&](const Record& record) {
      return record.baseline != effort.standard.baseline && record.outcome != Outcome::Wrong;
    });
    for (const Record& record : effort.records) {
      effort.identities.insert(record.identity());
      effort.search.note_measured(record);
      if (record.outcome == Outcome::Default) effort.standard = effort.leader = record;
    }
    effort.spent = static_cast<double>(effort.records.size());
    for (const Record& record : winners(effort.records)) {
      if (record.outcome == Outcome::Default) break;
      effort.leader_code = recompile(effort, record);
      if (!effort.leader_code) continue;
      effort.leader = record;
      break;
    }
    if (effort.standard.ms == 0) attempt.trial = {*effort.standard_code, *effort.standard_code};
    return attempt;
  }

  std::optional<Contender> recompile(const Effort& effort, const Record& record) const {
    try {
      return effort.task.compile(restore_variant(effort.task.ways, record, target_).kernel);
    } catch (const Error&) {
      return std::nullopt;  // It no longer applies.
    }
  }

  void begin(std::span<Effort* const> efforts) {
    std::vector<Attempt> attempts(efforts.size());
    for_each_at_once(efforts.size(), [&](std::size_t i) { attempts[i] = resume(*efforts[i]); });
    std::erase_if(attempts, [](const Attempt& attempt) { return !attempt.trial; });
    measure_twice_if_lost(attempts);
    // An earlier run may have ended between finding a winner and measuring it again.
    attempts.clear();
    for (Effort* effort : efforts) {
      const auto best = std::ranges::max_element(effort->records, {}, [&](const Record& record) {
        return is_unconfirmed(*effort, record) ? record.speedup() : 0;
      });
      if (best == effort->records.end() || !is_unconfirmed(*effort, *best)) continue;
      if (const std::optional<Contender> code = recompile(*effort, *best))
        attempts.push_back(second_attempt(*effort, *best, *code));
    }
    measure_twice_if_lost(attempts);
  }

  static bool is_unconfirmed(const Effort& effort, const Record& record) {
    const auto settles = [identity = record.identity()](const Record& other) {
      return other.outcome != Outcome::Measured && other.identity() == identity;
    };
    return record.outcome == Outcome::Measured && effort.standard.ms > 0 &&
           record.speedup() >= min_speedup * effort.leader.speedup() &&
           std::ranges::none_of(effort.records, settles);
  }

  Attempt second_attempt(Effort& effort, const Record& record, const Contender& code) const {
    Attempt attempt = attempt_for(effort, record);
    attempt.record.outcome = Outcome::Remeasured;
    attempt.trial = {effort.standard_code.value(), code};
    return attempt;
  }

  void measure_rivals(Effort& effort) {
    for (const Rival& rival : effort.task.rivals) {
      Attempt attempt = attempt_for(
          effort, {.implementation = rival.name, .trace = "null", .outcome = Outcome::Remeasured});
      if (!has_time() || effort.standard.ms == 0 ||
          !effort.identities.insert(attempt.record.identity()).second)
        continue;
      attempt.trial = rival.compile();
      if (attempt.trial) measure_twice_if_lost({attempt});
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

  std::vector<std::pair<Effort*, Proposal>> propose() {
    std::vector<std::pair<Effort*, Proposal>> proposals;
    const std::size_t count =
        options_.trials > 0 ? std::min<std::size_t>(batch_, options_.trials - trials_) : batch_;
    while (proposals.size() < count) {
      Effort* effort = most_deserving();
      if (effort == nullptr) break;
      if (std::optional<Proposal> proposal = effort->search.propose(model_ ? &*model_ : nullptr)) {
        proposals.emplace_back(effort, *std::move(proposal));
        effort->spent += 1;
      } else {
        effort->repeats = max_repeats;
      }
    }
    return proposals;
  }

  /// Gives a record with no trace for decisions that do not go together.
  Attempt build(Effort& effort, const Proposal& proposal) const {
    Attempt attempt{&effort};
    try {
      const Variant variant = make_variant(*proposal.way, proposal.wishes);
      attempt = attempt_for(effort, variant.record);
      if (effort.identities.contains(attempt.record.identity())) return attempt;
      attempt.trial = {effort.leader_code ? *effort.leader_code : effort.standard_code.value(),
                       effort.task.compile(variant.kernel)};
      attempt.record.outcome = Outcome::Measured;
      attempt.baseline_speedup = effort.leader.speedup();
    } catch (const Error& error) {
      attempt.record.message = error.what();
    }
    return attempt;
  }

  static bool is_new(const Attempt& attempt) {
    Effort& effort = *attempt.effort;
    return !attempt.record.trace.empty() &&
           effort.identities.insert(attempt.record.identity()).second &&
           (!attempt.trial ||
            effort.libraries.insert(code_of(attempt.record, attempt.trial->candidate)).second);
  }

  /// One batch of candidates. Says whether there was any.
  bool search() {
    const auto proposals = propose();
    std::vector<Attempt> built(proposals.size());
    for_each_at_once(built.size(), [&](std::size_t i) {
      built[i] = build(*proposals[i].first, proposals[i].second);
    });
    std::vector<Attempt> attempts;
    for (std::size_t i = 0; i < built.size(); ++i) {
      Effort& effort = *built[i].effort;
      const Record& record = built[i].record;
      const auto& [way, wishes] = proposals[i].second;
      if (record.trace.empty() && wishes.empty())
        progress_.say(fmt::format("warning: {}: {}", printable(effort.task.name), record.message));
      if (!record.trace.empty()) effort.search.note_built(record);
      if (!is_new(built[i])) {
        ++effort.repeats;
        effort.spent -= 1;
        continue;
      }
      effort.repeats = 0;
      if (built[i].trial) {
        attempts.push_back(std::move(built[i]));
      } else {
        conclude(built[i], {"failed", record.message}, true);
      }
    }
    measure(attempts,
            [&](Attempt& attempt, const TrialResult& result) { conclude(attempt, result, true); });
    std::ranges::sort(attempts, std::greater(),
                      [](const Attempt& a) { return a.record.speedup(); });
    for (const Attempt& attempt : attempts) {
      if (attempt.record.ms == 0 || !is_unconfirmed(*attempt.effort, attempt.record)) continue;
      measure_twice_if_lost(
          {second_attempt(*attempt.effort, attempt.record, attempt.trial.value().candidate)});
    }
    return !proposals.empty();
  }

  void measure(std::span<Attempt> attempts,
               const std::function<void(Attempt&, const TrialResult&)>& done) {
    std::vector<Trial> trials;
    for (const Attempt& attempt : attempts) {
      Trial& trial = trials.emplace_back(attempt.trial.value());
      trial.threads = options_.threads;
      trial.footprint = workload_.footprint;
      trial.seconds =
          attempt.record.outcome == Outcome::Remeasured ? seconds_to_remeasure : seconds_to_measure;
      // A slow kernel is not a hung one, and how slow the default is has yet to be seen.
      const double default_ms = attempt.effort->standard.ms;
      trial.timeout =
          default_ms > 0 ? options_.timeout + 20 * default_ms / 1000 : 6 * options_.timeout;
    }
    workers_.measure(trials,
                     [&](std::size_t i, const TrialResult& result) { done(attempts[i], result); });
  }

  /// For code that is known to be good, where a lost worker would cost far more than one trial.
  void measure_twice_if_lost(std::vector<Attempt> attempts) {
    for (const bool is_last : {false, true}) {
      std::vector<Attempt> lost;
      measure(attempts, [&](Attempt& attempt, const TrialResult& result) {
        if (result.status == "crashed" && !is_last) return lost.push_back(attempt);
        conclude(attempt, result, false);
      });
      attempts = std::move(lost);
    }
  }

  void conclude(Attempt& attempt, const TrialResult& result, bool is_candidate) {
    Effort& effort = *attempt.effort;
    Record& record = attempt.record;
    const bool is_default = record.outcome == Outcome::Default;
    const bool succeeded = result.status == "ok" && result.ms > 0;
    if (!succeeded) record.outcome = failure_of(result);
    record.ms = succeeded ? result.ms : 0;
    record.default_ms = is_default ? record.ms : result.baseline_ms * attempt.baseline_speedup;
    record.threads = result.threads;
    record.message = result.message.substr(0, result.message.find('\n'));
    writer_.append(record);

    effort.records.push_back(record);
    effort.search.note_measured(record);
    if (model_) model_->add(record);
    if (is_candidate) {
      ++effort.trials;
      ++trials_;
      failures_ += succeeded ? 0 : 1;
    }
    if (is_default && succeeded) effort.standard = effort.leader = record;
    if (record.outcome == Outcome::Remeasured && !record.is_of_library() &&
        record.speedup() >= std::max(min_speedup, effort.leader.speedup())) {
      effort.leader = record;
      effort.leader_code = attempt.trial.value().candidate;
      effort.spent /= 2;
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
    TuneReport result{.trials = trials_, .failures = failures_, .seconds = elapsed()};
    for (const Effort& effort : efforts_) {
      const Record* best = &effort.leader;
      for (const Record& record : effort.records) {
        const bool is_rival =
            record.is_of_library() &&
            std::ranges::count(effort.task.rivals, record.implementation, &Rival::name) > 0;
        if (is_rival && record.speedup() > std::max(min_speedup, best->speedup())) best = &record;
      }
      const double ms = effort.standard.ms;
      result.kernels.push_back(
          {effort.task.name, ms > 0 ? best->implementation : effort.task.ways[0].name,
           effort.task.uses, effort.trials, ms, ms > 0 ? ms / best->speedup() : 0});
    }
    std::ranges::stable_sort(result.kernels, std::greater(), [](const TunedKernel& kernel) {
      return static_cast<double>(kernel.uses) * kernel.before_ms;
    });
    return result;
  }

  const TuneOptions& options_;
  const Target target_ = resolve_target(options_.target);
  const Workload workload_;
  const Clock::time_point start_;
  const double seconds_;
  RecordWriter writer_;
  Progress progress_;
  Workers workers_;
  std::optional<CostModel> model_;
  std::list<Effort> efforts_;
  std::size_t batch_ = 1;
  std::int64_t trials_ = 0, failures_ = 0;
  std::string last_failure_;
  bool interrupted_ = false;
};

template <class Source>
TuneReport tune_source(const Source& source, const TuneOptions& options) {
  const Clock::time_point start = Clock::now();
  if (!(options.seconds >= 0) || options.trials < 0 || !(options.timeout > 0))
    throw InvalidInput("the seconds, the trials and the timeout of tuning must be positive");
  runtime::thread_count(options.threads);
  const Target target = resolve_target(options.target);
  return Tuner(options, find_tasks(source, options, target), start).run();
}

}  // namespace
}  // namespace tuning

TuneReport tune(const Network& network, const TuneOptions& options) {
  return tuning::tune_source(network, options);
}

TuneReport tune(const Schedule& schedule, const TuneOptions& options) {
  return tuning::tune_source(schedule, options);
}

}  // namespace tw
