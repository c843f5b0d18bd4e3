#include <nlohmann/json.hpp>

#include "runner/reports.h"
#include "support/text.h"

namespace tw::runner {
namespace {

using Json = nlohmann::ordered_json;

// Fields may be added under one version, but never removed or changed in meaning.
constexpr int report_version = 1;

/// JSON holds only Unicode.
Json name_json(const std::string& name) { return is_utf8(name) ? name : printable(name); }

Json names_json(const std::vector<std::string>& names) {
  Json list = Json::array();
  for (const std::string& name : names) list.push_back(name_json(name));
  return list;
}

Json tensors_json(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors) {
    Json shape = Json::array();
    for (const Dim& dim : tensor.shape) {
      const auto* symbol = std::get_if<std::string>(&dim);
      shape.push_back(symbol ? name_json(*symbol) : Json(std::get<std::int64_t>(dim)));
    }
    list.push_back(
        {{"name", name_json(tensor.name)}, {"dtype", dtype_name(tensor.dtype)}, {"shape", shape}});
  }
  return list;
}

Json kernel_json(const KernelInfo& kernel) {
  return {
      {"name", name_json(kernel.name)},     {"nodes", names_json(kernel.nodes)},
      {"ops", names_json(kernel.ops)},      {"implementation", name_json(kernel.implementation)},
      {"device", name_json(kernel.device)}, {"schedule", name_json(kernel.schedule)},
      {"reason", name_json(kernel.reason)}};
}

Json numbers_json(const runtime::NamedNumbers& numbers) {
  Json object = Json::object();
  for (const auto& [name, number] : numbers) object[name_json(name).get<std::string>()] = number;
  return object;
}

Json subject_json(const Subject& subject) {
  return {{"version", report_version},
          {"model", name_json(subject.model)},
          {"target", name_json(subject.target)},
          {"threads", subject.threads},
          {"inputs", tensors_json(subject.inputs)},
          {"chosen_sizes", numbers_json(subject.sizes)},
          {"chosen_values", numbers_json(subject.values)}};
}

std::string document(const Json& root) { return root.dump(2) + '\n'; }

}  // namespace

std::string inspect_json(const Metadata& metadata) {
  Json kernels = Json::array();
  for (const KernelInfo& kernel : metadata.kernels) kernels.push_back(kernel_json(kernel));
  return document({{"version", report_version},
                   {"target", name_json(metadata.target)},
                   {"targets", names_json(metadata.targets)},
                   {"features", names_json(metadata.features)},
                   {"inputs", tensors_json(metadata.inputs)},
                   {"outputs", tensors_json(metadata.outputs)},
                   {"state", tensors_json({metadata.state.begin(), metadata.state.end()})},
                   {"kernels", kernels}});
}

std::string timing_json(const Subject& subject, const Timing& timing) {
  Json root = subject_json(subject);
  root["median_ms"] = timing.median_ms;
  root["min_ms"] = timing.min_ms;
  root["runs"] = timing.runs;
  if (subject.prompt_tokens > 0) {
    root["prompt_tokens"] = subject.prompt_tokens;
    root["prompt_tokens_per_s"] = subject.prompt_rate();
    root["decode_tokens_per_s"] = 1000 / timing.median_ms;
  }
  return document(root);
}

std::string profile_json(const ProfileReport& report) {
  Json root = subject_json(report.subject);
  root["peak_gflops"] = report.peak.gflops;
  root["peak_gb_per_s"] = report.peak.gigabytes_per_second;
  root["total_ms"] = report.total_ms();
  Json& kernels = root["kernels"] = Json::array();
  for (const KernelProfile& kernel : report.profile.kernels) {
    Json& row = kernels.emplace_back(kernel_json(kernel));
    row["calls"] = kernel.calls;
    row["ms"] = kernel.ms;
    row["share"] = kernel.share;
    row["flops"] = kernel.flops;
    row["bytes"] = kernel.bytes;
    row["gflops"] = giga_rate(kernel.flops, kernel.ms);
    row["peak_share"] = giga_rate(kernel.flops, kernel.ms) / report.peak.gflops;
  }
  return document(root);
}

std::string profile_trace(const ProfileReport& report) {
  const auto microseconds = [](auto time) { return 1000 * runtime::milliseconds(time); };
  Json events = Json::array();
  for (const runtime::KernelEvent& event : report.profile.events) {
    const KernelProfile& kernel = report.profile.kernels[event.kernel];
    events.push_back(
        {{"name", name_json(kernel.name)},
         {"cat", name_json(kernel.implementation)},
         {"ph", "X"},
         {"ts", microseconds(event.begin - report.profile.events[0].begin)},
         {"dur", microseconds(event.end - event.begin)},
         {"pid", 0},
         {"tid", 0},
         {"args",
          {{"nodes", names_json(kernel.nodes)}, {"flops", event.flops}, {"bytes", event.bytes}}}});
  }
  return document({{"traceEvents", events}, {"otherData", subject_json(report.subject)}});
}

}  // namespace tw::runner
