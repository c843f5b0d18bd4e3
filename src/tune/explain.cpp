// How near a model's kernels come to what the machine can do.
#include "tilewright/explain.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/peak.h"
#include "runner/reports.h"
#include "runtime/thread_count.h"
#include "support/text.h"

namespace tw {
namespace {

std::string describe_speed(const KernelProfile& kernel, const runner::Peak& peak) {
  std::string text = fmt::format("{}: {:.3g} ms\n", kernel.name, kernel.ms);
  if (kernel.flops > 0) {
    const double rate = runner::giga_rate(kernel.flops, kernel.ms);
    text += fmt::format("  {:.1f} GFLOP/s, {:.0f}% of the float32 peak of {:.1f}\n", rate,
                        100 * rate / peak.gflops, peak.gflops);
  }
  const double rate = runner::giga_rate(kernel.bytes, kernel.ms);
  return text +
         fmt::format("  {:.1f} GB/s of inputs and outputs, {:.0f}% of main memory's {:.1f}\n", rate,
                     100 * rate / peak.gigabytes_per_second, peak.gigabytes_per_second);
}

std::string describe_speed(const Model& model, const Feeds& given) {
  const Feeds feeds = model.sample_inputs(given);
  const int threads = runtime::thread_count(model.threads());
  std::string text = fmt::format("timed on {} thread{}", threads, threads == 1 ? "" : "s");
  for (const auto& [name, array] : feeds)
    text += fmt::format(", {} {}", printable(name), shape_text(array.shape()));
  text += "\n";
  std::vector<KernelProfile> kernels = model.profile(feeds);
  std::ranges::sort(kernels, std::greater(), &KernelProfile::ms);
  const runner::Peak peak = runner::measure_peak(threads);
  for (const KernelProfile& kernel : kernels) text += describe_speed(kernel, peak);
  return text;
}

}  // namespace

std::string explain(const Model& model, const Feeds& feeds) {
  const std::string report = model.source("report");
  try {
    return describe_speed(model, feeds) + "\n" + report;
  } catch (const Unsupported& refusal) {
    return fmt::format("not timed: {}\n\n{}", refusal.what(), report);
  }
}

}  // namespace tw
