#include "tune/workers.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>

namespace tw::tuning {
namespace {

namespace fs = std::filesystem;
using runner::Deadline;
using runner::seconds_from_now;
using runner::shell_word;

/// A worker times itself out. This much later it is taken to be beyond that.
constexpr double seconds_of_grace = 20;

/// The worker that was installed with this library, or on another machine the one in its PATH.
std::string own_worker() {
  Dl_info library{};
  ::dladdr(&seconds_of_grace, &library);
  std::error_code ignored;
  fs::path folder = fs::weakly_canonical(library.dli_fname, ignored);
  for (int level = 0; level < 3; ++level) {
    folder = folder.parent_path();
    if (!fs::exists(folder / "bin/tilewright-run", ignored)) continue;
    return "PATH=" + shell_word(folder / "bin") + R"(:"$PATH" exec tilewright-run worker)";
  }
  return "exec tilewright-run worker";
}

std::string worker_command(const TuneOptions& options) {
  std::string worker = options.runner.empty() ? own_worker() : options.runner;
  if (options.cluster.empty()) return worker;
  const char* named = std::getenv("TILEWRIGHT_PYTHON");
  const std::string python = !options.python.empty() ? options.python
                             : named != nullptr      ? named
                                                     : "python3";
  return "exec " + shell_word(python) + " -m tilewright._cluster " + shell_word(options.cluster) +
         " " + shell_word(worker);
}

}  // namespace

Workers::Workers(const TuneOptions& options, std::function<bool()> gives_up)
    : command_(worker_command(options)), gives_up_(std::move(gives_up)) {}

int Workers::devices() {
  if (!connection_)
    connection_ =
        std::make_unique<runner::Connection>(command_, runner::seconds_to_connect, gives_up_);
  return connection_->devices();
}

void Workers::measure(std::span<const runner::Trial> trials,
                      const std::function<void(std::size_t, const runner::TrialResult&)>& done) {
  std::map<std::int64_t, std::size_t> pending;
  Deadline deadline;
  const auto fail_pending = [&](const runner::TrialResult& result) {
    connection_.reset();
    for (const auto& [id, index] : std::exchange(pending, {})) done(index, result);
  };
  for (std::size_t next = 0; (next < trials.size() || !pending.empty()) && !gives_up_();) {
    const int capacity = devices();
    try {
      for (; next < trials.size() && std::ssize(pending) < capacity;) {
        const runner::Trial& trial = trials[next];
        pending[next_id_] = next++;
        deadline = std::max(deadline, seconds_from_now(trial.timeout + seconds_of_grace));
        connection_->send(to_message(trial, next_id_++), gives_up_);
      }
      const std::optional<runner::Message> answer = connection_->receive(seconds_from_now(0.1));
      if (answer ? answer->kind == "timeout" : Deadline::clock::now() > deadline) {
        fail_pending({"timeout", "it did not end in time"});
      } else if (answer && pending.contains(answer->id)) {
        done(pending.extract(answer->id).mapped(), runner::read_trial_result(*answer));
      }
    } catch (const runner::Disconnected& error) {
      if (!gives_up_()) fail_pending({"crashed", error.what()});
    }
  }
  if (!pending.empty()) connection_.reset();
}

}  // namespace tw::tuning
