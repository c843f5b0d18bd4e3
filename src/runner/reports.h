// What the commands find out, and each form in which they show it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runner/peak.h"
#include "runtime/measure.h"
#include "runtime/samples.h"

namespace tw::runner {

/// What was measured.
struct Subject {
  std::string model;  ///< Its path.
  std::string target;
  int threads = 0;
  std::vector<TensorInfo> inputs;       ///< With the sizes that they had.
  runtime::NamedNumbers sizes, values;  ///< As in `runtime::Samples`.

  /// A language model is measured on the token after a prompt, and in a benchmark on that too.
  std::int64_t prompt_tokens = 0;
  double prompt_ms = 0;

  double prompt_rate() const { return 1000 * static_cast<double>(prompt_tokens) / prompt_ms; }
};

struct ProfileReport {
  Subject subject;
  runtime::Profile profile;
  Peak peak;

  double total_ms() const;

  /// Indices of the kernels, slowest first.
  std::vector<std::size_t> by_time() const;
};

/// Billions a second, or 0 for a kernel that never ran.
inline double giga_rate(std::int64_t count, double ms) {
  return ms > 0 ? static_cast<double>(count) / ms / 1e6 : 0;
}

/// Such as `x float32 [1, 3, 224, 224], mask int64 [1, 128]`.
std::string describe(std::span<const TensorInfo> tensors);

/// Such as "512 B" or "3.2 MB".
std::string bytes_label(std::int64_t bytes);

std::string inspect_text(const Metadata& metadata);
std::string inspect_json(const Metadata& metadata);

std::string timing_text(const Subject& subject, const Timing& timing);
std::string timing_json(const Subject& subject, const Timing& timing);

std::string profile_text(const ProfileReport& report);
std::string profile_json(const ProfileReport& report);

/// One run, in the format of chrome://tracing and Perfetto.
std::string profile_trace(const ProfileReport& report);

/// A page with a roofline plot. It holds no script and loads nothing.
std::string profile_html(const ProfileReport& report);

}  // namespace tw::runner
