#include "records/records.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>

#include "records/json_values.h"
#include "support/files.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

using Json = nlohmann::json;

constexpr int records_version = 1;
constexpr int max_warnings = 10;

/// In the order of `Outcome`.
constexpr std::array<std::string_view, 7> outcomes{"default", "measured", "remeasured", "wrong",
                                                   "crashed", "timeout",  "failed"};

std::string to_line(const Record& record) {
  using Ordered = nlohmann::ordered_json;
  Ordered decisions = Ordered::object();
  for (const Decision& decision : record.decisions) {
    decisions[decision.name] = Ordered::array({decision.value, decision.fallback});
  }
  Ordered line{{"version", records_version},
               {"target", record.key.target},
               {"kernel", record.key.kernel},
               {"signature", record.key.signature},
               {"implementation", record.implementation},
               {"outcome", outcomes.at(static_cast<int>(record.outcome))},
               {"ms", record.ms},
               {"default_ms", record.default_ms},
               {"baseline", record.baseline},
               {"threads", record.threads},
               {"flops", record.flops},
               {"bytes", record.bytes},
               {"decisions", decisions},
               {"expressions", record.expressions},
               {"trace", Ordered::parse(record.trace)}};
  if (!record.message.empty()) line["message"] = record.message;
  return line.dump(-1, ' ', false, Ordered::error_handler_t::replace) + "\n";
}

double read_amount(const Json& line, const char* name) {
  const auto amount = line.at(name).get<double>();
  if (!(amount >= 0 && amount < 1e30))
    throw InvalidInput(fmt::format("its {} is out of range", name));
  return amount;
}

std::int64_t read_count(const Json& value) {
  if (!value.is_number_integer() || value.get<std::int64_t>() < 0) {
    throw InvalidInput("a number in it is negative or not whole");
  }
  return value.get<std::int64_t>();
}

Record from_json(const Json& line) try {
  if (const std::int64_t version = read_count(line.at("version")); version != records_version) {
    throw InvalidInput(fmt::format("it has version {}, and this Tilewright reads version {}",
                                   version, records_version));
  }
  const auto field = [&](const char* name) { return line.at(name).get<std::string>(); };
  const auto* outcome = std::ranges::find(outcomes, field("outcome"));
  if (outcome == outcomes.end()) throw InvalidInput("its outcome is unknown");
  // A trace is kept with its keys sorted, as a schedule writes it, so that equal ones compare
  // equal.
  Record record{.key = {field("target"), field("kernel"), field("signature")},
                .implementation = field("implementation"),
                .expressions = field("expressions"),
                .trace = line.at("trace").dump(),
                .baseline = field("baseline"),
                .outcome = static_cast<Outcome>(outcome - outcomes.begin()),
                .ms = read_amount(line, "ms"),
                .default_ms = read_amount(line, "default_ms"),
                .threads = read_count(line.at("threads")),
                .flops = read_amount(line, "flops"),
                .bytes = read_amount(line, "bytes")};
  for (const auto& [name, values] : line.at("decisions").get_ref<const Json::object_t&>()) {
    record.decisions.push_back({name, read_count(values.at(0)), read_count(values.at(1))});
  }
  return record;
} catch (const Json::exception&) {
  throw InvalidInput("it lacks the fields of a record");
}

/// Whether the text is blank, has a record of any version, or is all that a killed tuner wrote.
bool may_hold_records(std::string_view text) {
  constexpr std::string_view opening = R"({"version":1,"target":")";
  if (opening.starts_with(text.substr(0, opening.size()))) return true;
  bool has_record = false;
  bool has_other = false;
  const auto take = [&](const Json& value) {
    (value.contains("version") && value.contains("default_ms") ? has_record : has_other) = true;
  };
  for_each_json_value(text, take, [&](std::int64_t, const char*) { has_other = true; });
  return has_record || !has_other;
}

int open_to_append(const std::string& path) {
  if (path.empty() || path.find('\0') != std::string::npos) {
    throw InvalidInput("tuning needs the name of a records file, not " + quote(path));
  }
  return ::open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
}

}  // namespace

Log log_or_default(Log log) {
  if (log) return log;
  return [](const std::string& text) { std::fputs(text.c_str(), stderr); };
}

std::string fingerprint(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

std::string Record::identity() const {
  return fingerprint(fmt::format("{}\n{}\n{}", implementation, expressions, trace));
}

std::vector<Record> winners(const std::vector<Record>& records, const std::string& baseline) {
  std::set<std::string> wrong;
  std::map<std::pair<std::string, std::string>, const Record*> slowest;
  for (const Record& record : records) {
    if (record.outcome == Outcome::Wrong) wrong.insert(record.identity());
    if (record.outcome != Outcome::Default && record.outcome != Outcome::Remeasured) continue;
    const Record*& known = slowest[{record.identity(), record.baseline}];
    if (known == nullptr || record.speedup() < known->speedup()) known = &record;
  }
  std::vector<Record> result;
  for (const auto& [key, record] : slowest) {
    if (record->outcome == Outcome::Default ||
        (record->speedup() >= min_speedup && !wrong.contains(key.first))) {
      result.push_back(*record);
    }
  }
  std::ranges::stable_sort(result, std::greater(), [&](const Record& record) {
    return std::pair(record.baseline == baseline, record.speedup());
  });
  return result;
}

Records::Records(const std::string& path, const Log& log) {
  int skipped = 0;
  const auto take = [&](const Json& value) {
    Record record = from_json(value);
    index_[{record.key.target, record.key.kernel}].push_back(std::move(record));
  };
  const auto skip = [&](std::int64_t line, const char* reason) {
    if (++skipped <= max_warnings)
      log(fmt::format("warning: {}: line {} is skipped: {}\n", path, line, reason));
  };
  for_each_json_value(bytes_text(read_file(path)), take, skip);
  if (skipped > max_warnings) {
    log(fmt::format("warning: {}: {} more lines are skipped\n", path, skipped - max_warnings));
  }
}

std::vector<Record> Records::of(const KernelKey& key) const {
  const auto found = index_.find({key.target, key.kernel});
  return found == index_.end() ? std::vector<Record>() : found->second;
}

RecordWriter::RecordWriter(const std::string& path) : file_(open_to_append(path), path) {
  struct stat status{};
  if (::fstat(file_.number(), &status) != 0 || !S_ISREG(status.st_mode)) {
    throw InvalidInput(path + " is not a regular file, so records cannot be kept in it");
  }
  if (!may_hold_records(bytes_text(file_.copy_of_contents()))) {
    throw InvalidInput(path + " holds something other than records, so it is left as it is");
  }
}

void RecordWriter::append(const Record& record) const {
  std::string line = to_line(record);
  // A lock dies with its process. Where there are none, one write to the end is still atomic.
  ::flock(file_.number(), LOCK_EX);
  const off_t size = ::lseek(file_.number(), 0, SEEK_END);
  char last = '\n';
  if (size > 0 && ::pread(file_.number(), &last, 1, size - 1) == 1 && last != '\n') {
    line.insert(0, "\n");
  }
  file_.write(std::array{text_bytes(std::move(line))});
  ::flock(file_.number(), LOCK_UN);
}

}  // namespace tw
