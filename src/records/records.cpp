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

#include "support/files.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

using Json = nlohmann::ordered_json;

constexpr int records_version = 1;
constexpr std::size_t max_line_bytes = 1 << 20;
constexpr int max_nesting = 100;
constexpr int max_warnings = 10;

/// How every record starts. Its strings cannot hold this, and its trace starts otherwise.
constexpr std::string_view opening = R"({"version":)";
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// In the order of `Outcome`.
constexpr std::array<std::string_view, 7> outcomes{"default", "measured", "remeasured", "wrong",
                                                   "crashed", "timeout",  "failed"};

std::string to_line(const Record& record) {
  Json decisions = Json::object();
  for (const Decision& decision : record.decisions) {
    decisions[decision.name] = Json::array({decision.value, decision.fallback});
  }
  Json line{{"version", records_version},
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
            {"trace", Json::parse(record.trace)}};
  if (!record.message.empty()) line["message"] = record.message;
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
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

Record from_line(std::string_view text) try {
  if (text.size() > max_line_bytes) throw InvalidInput("it is longer than 1 MiB");
  const Json line = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    if (depth > max_nesting) throw InvalidInput("it is nested too deeply");
    return true;
  });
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
                .trace = nlohmann::json(line.at("trace")).dump(),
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
} catch (const Json::parse_error&) {
  throw InvalidInput("it is torn, or is not JSON");
} catch (const Json::exception&) {
  throw InvalidInput("it lacks the fields of a record");
}

std::string_view without_blanks(std::string_view text) {
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text;
}

/// Joining files leaves several on one line, where the first had no line end.
std::vector<std::string_view> records_in(std::string_view line) {
  std::vector<std::string_view> parts;
  for (line = without_blanks(line); !line.empty();) {
    std::string_view part = line.substr(0, line.find(opening, 1));
    line.remove_prefix(part.size());
    if (part.ends_with(byte_order_mark)) part.remove_suffix(byte_order_mark.size());
    parts.push_back(part);
  }
  return parts;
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
  const Array bytes = map_file(path);
  std::string_view text = bytes_text(bytes);
  int skipped = 0;
  for (std::int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    for (const std::string_view part : records_in(line)) {
      try {
        Record record = from_line(part);
        index_[{record.key.target, record.key.kernel}].push_back(std::move(record));
      } catch (const InvalidInput& error) {
        if (++skipped > max_warnings) continue;
        log(fmt::format("warning: {}: line {} is skipped: {}\n", path, number, error.what()));
      }
    }
  }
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
  const Array bytes = file_.contents();
  const std::string_view text = without_blanks(bytes_text(bytes));
  if (!opening.starts_with(text) && text.find(R"("default_ms")") == std::string_view::npos &&
      !text.starts_with(opening)) {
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
