// Searching for faster schedules by measuring them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/network.h"
#include "tilewright/schedule.h"

namespace tw {

/// `records` names the file to append to, and `threads` is how many run each trial.
struct TuneOptions : CompileOptions {
  // Tuning ends at the first of these limits. 0 is none, and with neither it takes a minute.
  double seconds = 0;
  std::int64_t trials = 0;  ///< Candidates. Defaults and second measurements are not counted.

  std::vector<std::string> only;  ///< If given, only kernels with one of these operators are tuned.
  double timeout = 10;            ///< Seconds after which a trial is taken to hang.
  bool guided = true;             ///< Otherwise candidates are drawn at random, for comparison.
  std::optional<std::int64_t> seed;  ///< Without one, tuners that share a file differ.

  /// If false, a user's kernel is searched from plain loops, and the default schedule has no part.
  bool rules = true;

  /// The symbolic sizes to measure at, and inputs whose shapes give more. The rest are chosen as
  /// `Model::sample_inputs` chooses them, and are 128 for a user's kernel.
  std::map<std::string, std::int64_t> sizes;
  std::map<std::string, Array> inputs;

  std::string runner;   ///< A shell command that starts `tilewright-run worker` somewhere.
  std::string cluster;  ///< The address of a Ray cluster, whose nodes then start the runner.
  std::string python;   ///< The interpreter that has Ray. Default: TILEWRIGHT_PYTHON, or python3.

  /// Is asked several times a second. Tuning ends once it says yes, and keeps what it has found.
  std::function<bool()> interrupted;
};

/// One distinct kernel. Its times are for one use, and are 0 if it has never been measured.
struct TunedKernel {
  std::string name;
  std::string implementation;  ///< The best.
  std::int64_t uses = 0;
  std::int64_t trials = 0;  ///< In this call.
  double before_ms = 0;
  double after_ms = 0;
};

struct TuneReport {
  std::vector<TunedKernel> kernels;  ///< Those that take the most time come first.
  std::int64_t trials = 0;
  std::int64_t failures = 0;  ///< Trials that were wrong, crashed or hung.
  double seconds = 0;
  std::map<std::string, std::int64_t> sizes;  ///< The open sizes of the inputs, as measured.

  /// A run of the whole model without the records and with them, measured after the search. For a
  /// user's kernel they are its own times. Both are 0 if no record changes the model, or if it
  /// could not be measured.
  double before_ms = 0, after_ms = 0;

  double gain() const { return after_ms > 0 ? before_ms / after_ms : 1; }
};

/// Appends each trial to the records, and goes on from those that are there already. Ends by
/// measuring the whole model, and withdraws the records' winners if they make that slower.
TuneReport tune(const Network& network, const TuneOptions& options);

/// Tunes a user's kernel. The candidates vary its schedule and the default one, or have a structure
/// of their own. An empty `options.target` stands for the schedule's.
TuneReport tune(const Schedule& schedule, const TuneOptions& options);

/// The table of times before and after.
std::string to_string(const TuneReport& report);

}  // namespace tw
