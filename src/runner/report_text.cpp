#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "runner/reports.h"
#include "runner/table.h"
#include "support/text.h"

namespace tw::runner {
namespace {

/// The first few names. JSON has them all.
std::string brief(std::span<const std::string> names) {
  constexpr std::size_t shown = 3;
  if (names.size() <= shown) return join(names);
  return fmt::format("{} and {} more", join(names.first(shown)), names.size() - shown);
}

std::string heading(const Subject& subject) {
  std::string text =
      fmt::format("{} on {} thread{}: {}\n", printable(subject.model), subject.threads,
                  subject.threads == 1 ? "" : "s", describe(subject.inputs));
  if (!subject.sizes.empty())
    text += fmt::format("chose the sizes {}; --inputs gives others\n",
                        runtime::describe(subject.sizes));
  if (!subject.values.empty())
    text += fmt::format("chose the values {}\n", runtime::describe(subject.values));
  if (subject.prompt_tokens > 0)
    text += fmt::format("one token after a prompt of {}\n", subject.prompt_tokens);
  return text;
}

}  // namespace

double ProfileReport::total_ms() const {
  double total = 0;
  for (const KernelProfile& kernel : profile.kernels) total += kernel.ms;
  return total;
}

std::vector<std::size_t> ProfileReport::by_time() const {
  std::vector<std::size_t> order(profile.kernels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t i) { return profile.kernels[i].ms; });
  return order;
}

std::string describe(std::span<const TensorInfo> tensors) {
  std::vector<std::string> parts;
  for (const TensorInfo& tensor : tensors) {
    parts.push_back(fmt::format("{} {} {}", printable(tensor.name), dtype_name(tensor.dtype),
                                shape_text(tensor.shape)));
  }
  return parts.empty() ? "no inputs" : join(parts);
}

std::string bytes_label(std::int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  const char* prefix = "kMGTPE";
  for (; bytes >= 1'000'000; bytes /= 1000) ++prefix;
  return fmt::format("{:.1f} {}B", static_cast<double>(bytes) / 1000, *prefix);
}

std::string inspect_text(const Metadata& metadata) {
  std::vector<Row> tensors;
  const std::vector<TensorInfo> state(metadata.state.begin(), metadata.state.end());
  for (const auto& [role, list] :
       {std::pair{"input", &metadata.inputs}, {"output", &metadata.outputs}, {"state", &state}}) {
    for (const TensorInfo& tensor : *list) {
      tensors.push_back(
          {role, tensor.name, std::string(dtype_name(tensor.dtype)), shape_text(tensor.shape)});
    }
  }
  std::vector<Row> kernels{{"#", "kernel", "implementation", "device", "schedule", "ops", "nodes"}};
  std::vector<Row> reasons{{"#", "why"}};
  for (const KernelInfo& kernel : metadata.kernels) {
    if (!kernel.reason.empty())
      reasons.push_back({std::to_string(kernels.size() - 1), kernel.reason});
    kernels.push_back({std::to_string(kernels.size() - 1), kernel.name, kernel.implementation,
                       kernel.device, kernel.schedule, brief(kernel.ops), brief(kernel.nodes)});
  }
  std::string others;
  for (const std::string& target : metadata.targets) {
    if (target != metadata.target) others += fmt::format("also    {}\n", printable(target));
  }
  return fmt::format("target  {}\n{}{}\n{}", printable(metadata.target), others,
                     format_table(tensors, "<<<<"), format_table(kernels, "><<<<<<")) +
         (reasons.size() > 1 ? "\n" + format_table(reasons, "><") : "");
}

std::string timing_text(const Subject& subject, const Timing& timing) {
  std::string text = heading(subject) + fmt::format("median {:.4f} ms, min {:.4f} ms, {} runs\n",
                                                    timing.median_ms, timing.min_ms, timing.runs);
  if (subject.prompt_tokens > 0) {
    text += fmt::format("{:.1f} tokens a second in the prompt, and {:.1f} after it\n",
                        subject.prompt_rate(), 1000 / timing.median_ms);
  }
  return text;
}

std::string profile_text(const ProfileReport& report) {
  std::vector<Row> rows{{"#", "ms", "share", "GFLOP/s", "of peak", "bytes", "GB/s", "kernel",
                         "implementation", "nodes"}};
  for (const std::size_t index : report.by_time()) {
    const KernelProfile& kernel = report.profile.kernels[index];
    const double gflops = giga_rate(kernel.flops, kernel.ms);
    rows.push_back({std::to_string(index), fmt::format("{:.3f}", kernel.ms),
                    fmt::format("{:.1f}%", 100 * kernel.share), fmt::format("{:.1f}", gflops),
                    fmt::format("{:.0f}%", 100 * gflops / report.peak.gflops),
                    bytes_label(kernel.bytes),
                    fmt::format("{:.1f}", giga_rate(kernel.bytes, kernel.ms)), kernel.name,
                    kernel.implementation, brief(kernel.nodes)});
  }
  return heading(report.subject) + format_table(rows, ">>>>>>><<<") +
         fmt::format(
             "{:.3f} ms in {} kernels; the measured peak is {:.1f} GFLOP/s and {:.1f} GB/s\n",
             report.total_ms(), rows.size() - 1, report.peak.gflops,
             report.peak.gigabytes_per_second);
}

}  // namespace tw::runner
