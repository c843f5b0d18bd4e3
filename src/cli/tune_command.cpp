#include "cli/tune_command.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <memory>

#include "runner/commands.h"
#include "runner/destinations.h"
#include "support/parse_number.h"
#include "support/split.h"
#include "support/text.h"
#include "tilewright/tune.h"

namespace tw::cli {
namespace {

using runner::UsageError;

volatile std::sig_atomic_t caught_signal = 0;

/// A second Ctrl-C ends the process at once.
void note_signal(int number) {
  caught_signal = number;
  std::signal(number, SIG_DFL);
}

struct TuneArguments {
  std::string model, seconds, timeout, runner, cluster;
  int trials = 0;
  runner::RunFlags running;
  std::vector<std::string> only, sizes;
};

double parse_seconds(const std::string& text, const std::string& option) {
  const double seconds = parse_number<double>(text).value_or(0);
  if (!std::isfinite(seconds) || seconds <= 0)
    throw UsageError(option + " takes a positive number of seconds, not " + quote(text));
  return seconds;
}

TuneOptions tune_options(const TuneArguments& arguments, const CompileFlags& flags) {
  TuneOptions options{flags.compile_options()};
  if (options.records.empty()) throw UsageError("give --records FILE.jsonl, to keep what is found");
  if (!arguments.seconds.empty()) options.seconds = parse_seconds(arguments.seconds, "--seconds");
  if (!arguments.timeout.empty()) options.timeout = parse_seconds(arguments.timeout, "--timeout");
  options.trials = arguments.trials;
  options.threads = arguments.running.threads;
  options.only = split(join(arguments.only, ","), ',');
  options.sizes = parse_dims(arguments.sizes, "--size");
  options.runner = arguments.runner;
  options.cluster = arguments.cluster;
  options.interrupted = [] { return caught_signal != 0; };
  return options;
}

/// The records may be neither the model nor one of these files.
runner::NamedArrays read_inputs(const TuneArguments& arguments, const std::string& records) {
  const runner::Destinations destinations(arguments.model, {records});
  return arguments.running.read_inputs();
}

void run(const TuneArguments& arguments, const CompileFlags& flags) {
  const auto start = std::chrono::steady_clock::now();
  TuneOptions options = tune_options(arguments, flags);
  options.inputs = read_inputs(arguments, options.records);
  flags.is_library(arguments.model);  // A library is refused, since --records cannot apply to it.
  const Network network = import_model(arguments.model, options);
  static_cast<ImportOptions&>(options) = {};
  if (options.seconds > 0) {
    const std::chrono::duration<double> reading = std::chrono::steady_clock::now() - start;
    options.seconds = std::max(options.seconds - reading.count(), options.seconds / 2);
  }
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, note_signal);
  runner::print(to_string(tune(network, options)));
  if (caught_signal != 0) std::raise(caught_signal);
}

}  // namespace

runner::Command tune_command(CompileFlags& flags) {
  const auto arguments = std::make_shared<TuneArguments>();
  const std::vector<runner::Option> options{
      {"MODEL", "", "An ONNX or TFLite model", &arguments->model},
      {"--seconds", "N", "The budget; default: 60, unless --trials is given", &arguments->seconds},
      {"--trials", "N", "The most candidates to measure", &arguments->trials},
      {"--only", "OP", "Tune only kernels with this operator; may be repeated", &arguments->only},
      {"--threads", "N", "How many run each trial; default: all of the worker's",
       &arguments->running.threads},
      {"--input", "NAME=FILE.npy", "Measure at the sizes of this input; may be repeated",
       &arguments->running.input_files},
      {"--inputs", "FILE.npz", "Measure at the sizes of these inputs",
       &arguments->running.input_archive},
      {"--size", "NAME=SIZE", "Measure a size that stays symbolic at this value",
       &arguments->sizes},
      {"--timeout", "N", "Seconds after which a trial has hung; default: 10", &arguments->timeout},
      {"--runner", "COMMAND", R"(Measure elsewhere: "ssh board tilewright-run worker")",
       &arguments->runner},
      {"--cluster", "ADDRESS", "Spread the trials over a Ray cluster", &arguments->cluster}};
  return {"tune", "Search for faster schedules, and append them to a records file",
          flags.options(options), [arguments, &flags] { run(*arguments, flags); }};
}

}  // namespace tw::cli
