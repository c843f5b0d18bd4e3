// `tilewright-run worker`: answers requests on standard input, until that ends.
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "runner/commands.h"
#include "runner/report_job.h"
#include "runner/trial.h"
#include "support/descriptor.h"
#include "support/text.h"

namespace tw::runner {
namespace {

constexpr int timeout_status = 124;

/// Where the handler of the alarm writes, and what.
volatile std::sig_atomic_t answers_descriptor = -1;
constexpr std::string_view last_words = "tilewright-worker 1 timeout 0\n";

/// Nothing else can stop a kernel that hangs, least of all on another machine.
void give_up(int /*signal*/) {
  const bool said = ::write(answers_descriptor, last_words.data(), last_words.size()) > 0;
  ::_exit(said ? timeout_status : 1);
}

/// 0 cancels it.
void set_alarm(double seconds) {
  const auto micros = static_cast<std::int64_t>(std::clamp(seconds, 0.0, 1e6) * 1e6);
  const itimerval timer{.it_value = {micros / 1'000'000, micros % 1'000'000}};
  ::setitimer(ITIMER_REAL, &timer, nullptr);
}

Message answer(const Message& request, TrialBench& bench) try {
  if (request.kind == "report") return answer_report(request);
  if (request.kind != "trial") throw Error("the request " + quote(request.kind) + " is unknown");
  const Trial trial = read_trial(request);
  set_alarm(trial.timeout);
  return to_message(bench.run(trial), request.id);
} catch (const std::exception& error) {
  return {"error", request.id, {text_bytes(error.what())}};
}

void serve() {
  // Whatever a driver or a plug-in prints must not get among the answers.
  const Descriptor answers(::dup(STDOUT_FILENO), "to standard output");
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  answers_descriptor = answers.number();
  std::signal(SIGALRM, give_up);
  const rlimit no_core_files{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core_files);

  answers.write(encode({"hello", 1}));
  MessageReader requests(STDIN_FILENO);
  TrialBench bench;
  try {
    while (const std::optional<Message> request = requests.next(Deadline::max())) {
      const Message reply = answer(*request, bench);
      set_alarm(0);
      answers.write(encode(reply));
    }
  } catch (const Disconnected&) {
    return;
  }
}

}  // namespace

Command worker_command() {
  return {"worker",
          "Measure for `tune`, `bench` and `profile` of another machine; see --runner",
          {},
          serve};
}

}  // namespace tw::runner
