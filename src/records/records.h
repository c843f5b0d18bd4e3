// The file of trials that tuning appends to and compiling reads. docs/records.md has its format.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "schedule/decisions.h"
#include "support/descriptor.h"

namespace tw {

using Log = std::function<void(const std::string&)>;

/// `log`, or else one that writes to standard error.
Log log_or_default(Log log);

/// Sixteen hexadecimal digits that are the same in every process.
std::string fingerprint(std::string_view text);

struct KernelKey {
  std::string target;
  std::string kernel;     ///< The fingerprint of the fused kernel as its operators define it.
  std::string signature;  ///< Its main operator, with the types of the operands and the attributes.
};

enum class Outcome : std::uint8_t {
  Default,
  Measured,    ///< Beside the best so far, from which its default's time is inferred.
  Remeasured,  ///< For longer, and beside the default.
  Wrong,
  Crashed,
  Timeout,
  Failed,
};

/// Smaller gains are within the noise of a measurement.
constexpr double min_speedup = 1.02;

struct Record {
  KernelKey key;
  std::string implementation;
  std::vector<Decision> decisions;  ///< Without their options.
  std::string expressions;          ///< The fingerprint of what the implementation defined.
  std::string trace;                ///< "null" for a library.
  std::string baseline;             ///< The identity of the default when it was measured.
  Outcome outcome = Outcome::Failed;
  double ms = 0, default_ms = 0;
  std::int64_t threads = 0;
  double flops = 0, bytes = 0;
  std::string message;

  /// Times from different runs do not compare, but this does. It is 0 for a failure.
  double speedup() const { return ms > 0 ? default_ms / ms : 0; }

  bool is_of_plugin() const { return trace == "null"; }

  /// Equal for two trials of the same code.
  std::string identity() const;
};

/// The records that may be used among those of one kernel, fastest first: the default, and each
/// that beat it whenever it was measured again. The order of `records` does not matter. Gains over
/// different defaults do not compare, so those over `baseline` come before all others.
std::vector<Record> winners(const std::vector<Record>& records, const std::string& baseline = "");

class Records {
 public:
  Records() = default;

  /// Skips, with a warning, each line that is not a record. Throws `InvalidInput` if there is no
  /// such file.
  Records(const std::string& path, const Log& log);

  /// By target and kernel.
  using Index = std::map<std::pair<std::string, std::string>, std::vector<Record>>;
  const Index& all() const { return index_; }
  std::vector<Record> of(const KernelKey& key) const;

 private:
  Index index_;
};

/// Any number of processes may append to one file.
class RecordWriter {
 public:
  /// Creates the file if need be. Throws `InvalidInput` if it holds something other than records.
  explicit RecordWriter(const std::string& path);

  void append(const Record& record) const;

 private:
  Descriptor file_;
};

}  // namespace tw
