#include "tune/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "runner/table.h"
#include "runtime/samples.h"

namespace tw {
namespace {

constexpr int bar_width = 24;
constexpr std::string_view erase_line = "\r\x1b[K";

TunedKernel total_of(const TuneReport& report) {
  TunedKernel total{.name = "run as a whole", .trials = report.trials};
  for (const TunedKernel& kernel : report.kernels) {
    total.uses += kernel.uses;
    total.before_ms += static_cast<double>(kernel.uses) * kernel.before_ms;
    total.after_ms += static_cast<double>(kernel.uses) * kernel.after_ms;
  }
  return total;
}

std::string gain_of(const TunedKernel& kernel) {
  return fmt::format("{:.2f}x", kernel.after_ms > 0 ? kernel.before_ms / kernel.after_ms : 1.0);
}

runner::Row row_of(const TunedKernel& kernel) {
  const auto if_measured = [&](std::string text) {
    return kernel.before_ms > 0 ? std::move(text) : "-";
  };
  return {kernel.name,
          kernel.implementation,
          std::to_string(kernel.uses),
          std::to_string(kernel.trials),
          if_measured(fmt::format("{:.4f}", kernel.before_ms)),
          if_measured(fmt::format("{:.4f}", kernel.after_ms)),
          if_measured(gain_of(kernel))};
}

std::string bar_of(const TuneReport& report, double done) {
  const auto left = std::lround(done > 0 ? report.seconds * (1 - done) / done : 0);
  return fmt::format("tuning [{:<{}}] {} trials, {} on kernels alone, {}:{:02} left",
                     std::string(std::lround(done * bar_width), '#'), bar_width, report.trials,
                     gain_of(total_of(report)), left / 60, left % 60);
}

}  // namespace

std::string to_string(const TuneReport& report) {
  std::vector<runner::Row> rows{
      {"kernel", "implementation", "uses", "trials", "before ms", "after ms", "gain"}};
  for (const TunedKernel& kernel : report.kernels) rows.push_back(row_of(kernel));
  TunedKernel whole = total_of(report);
  whole.before_ms = report.before_ms;
  whole.after_ms = report.after_ms;
  rows.push_back(row_of(whole));
  const std::string sizes = runtime::describe(report.sizes);
  return (sizes.empty() ? "" : "measured at the sizes " + sizes + "\n") +
         runner::format_table(rows, "<<>>>>>") +
         fmt::format("{} trials in {:.1f} s, of which {} failed\n", report.trials, report.seconds,
                     report.failures);
}

namespace tuning {

Progress::Progress(Log log)
    : log_(log_or_default(std::move(log))), on_terminal_(::isatty(STDERR_FILENO) != 0) {}

void Progress::show(const TuneReport& report, double done) {
  if (report.seconds - shown_at_ < (on_terminal_ ? 0.2 : 5)) return;
  shown_at_ = report.seconds;
  const std::string bar = bar_of(report, std::clamp(done, 0.0, 1.0));
  log_(on_terminal_ ? std::string(erase_line) + bar : bar + "\n");
}

void Progress::say(const std::string& line) {
  log_(std::string(on_terminal_ ? erase_line : "") + line + "\n");
}

void Progress::finish(const TuneReport& report) { say(bar_of(report, 1)); }

}  // namespace tuning
}  // namespace tw
