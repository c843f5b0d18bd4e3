// What tuning knows of one task, and the measurements that add to it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tune/search.h"

namespace tw::tuning {

/// A task is over once so many of its proposals in a row have come to nothing. One that had to be
/// compiled to find that out counts as several.
constexpr int max_repeats = 200, repeats_per_compile = 5;

struct Effort;

/// A record that lacks only its times, and the code to measure for it.
struct Attempt {
  Effort* effort;
  Record record;
  std::optional<runner::Trial> trial;  ///< None if it could not be compiled.
  double baseline_speedup = 1;
  double cycles = 0;  ///< As estimated, if it has been.
};

struct Effort {
  const Task& task;
  Search search;
  std::vector<Record> records;
  std::set<std::string> identities;  ///< Of all that have been tried.
  std::set<std::string> libraries;   ///< Their code, since different steps can give the same.
  Record standard;                   ///< The default.
  Record leader;                     ///< The fastest generated code that has been confirmed.
  std::optional<runner::Contender> standard_code, leader_code;
  double leader_cycles = 0;

  /// What second measurements run beside once the default is far behind: an early leader. It seldom
  /// changes, since the errors of a chain of comparisons would add up to a gain that is not there.
  std::optional<runner::Contender> yardstick;
  double yardstick_speedup = 1;

  std::set<std::string> inherited;  ///< The identities of the winners of earlier runs.
  std::int64_t trials = 0;
  double spent = 0;  ///< In trials, but a gain halves it.
  int repeats = 0;

  bool is_measured() const { return standard.ms > 0; }
  bool is_open() const { return is_measured() && repeats < max_repeats; }
  double weight() const { return static_cast<double>(task.uses) * standard.ms / leader.speedup(); }

  /// Whether the record beat the leader once, and has not been measured again.
  bool is_unconfirmed(const Record& record) const;

  /// It has no trial yet.
  Attempt attempt_for(Record record);

  /// Compiles the most promising of the alternatives, to measure beside the leader. Gives a record
  /// with no trace if all are hopeless, or have decisions that do not go together. Several threads
  /// may call it at once.
  Attempt first_attempt(std::span<const Proposal> alternatives);

  /// Makes this the leader.
  void promote(const Record& record, const runner::Contender& code);

  /// For longer, and beside the default or the yardstick.
  Attempt second_attempt(const Record& record, const runner::Contender& code);

  /// The records of generated code that a compile would take in place of the default, best first.
  std::vector<Record> improvements() const;

  /// Has one of those count as `speedup` at most from now on, and gives the record that says so.
  Record withdraw(Record record, double speedup);

  /// Gives a record that puts the rival ahead of all others, unless nothing is ahead of it.
  std::optional<Record> yield_to(const Rival& rival);

  /// Notes that this is being tried, and says whether it is new. `code` is null if there is none.
  bool note_tried(const Record& record, const runner::Contender* code);

  /// Takes in an attempt whose record is complete. It may become the standard or the leader.
  void note_measured(const Attempt& attempt);

  TunedKernel summary() const;
};

}  // namespace tw::tuning
