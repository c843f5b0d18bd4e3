#include "runtime/thread_count.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "runtime/topology.h"
#include "support/parse_number.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {
namespace {

int parse_setting(std::string_view text) {
  const int count = parse_number<int>(text).value_or(-1);
  if (count < 0 || count > max_threads) {
    throw InvalidInput("TILEWRIGHT_NUM_THREADS is " + quote(text) +
                       ", but must be a number from 1 to " + std::to_string(max_threads) +
                       ", or 0 for the default");
  }
  return count;
}

}  // namespace

int thread_count(std::int64_t requested) {
  if (requested < 0 || requested > max_threads) {
    throw InvalidInput("the number of threads must be from 1 to " + std::to_string(max_threads) +
                       ", or 0 for the default, not " + std::to_string(requested));
  }
  const char* setting = std::getenv("TILEWRIGHT_NUM_THREADS");
  if (requested == 0 && setting != nullptr && *setting != '\0') requested = parse_setting(setting);
  if (requested > 0) return static_cast<int>(requested);
  return std::min(usable_cores(allowed_cpus()), max_threads);
}

bool pinning_requested() {
  const char* setting = std::getenv("TILEWRIGHT_PIN_THREADS");
  const std::string_view text = setting == nullptr ? "" : setting;
  if (!text.empty() && text != "0" && text != "1") {
    throw InvalidInput("TILEWRIGHT_PIN_THREADS is " + quote(text) + ", but must be 0 or 1");
  }
  return text == "1";
}

}  // namespace tw::runtime
