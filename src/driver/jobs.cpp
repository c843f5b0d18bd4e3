#include "driver/jobs.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <system_error>
#include <vector>

#include "support/busy.h"
#include "support/float_mode.h"
#include "support/interrupt.h"

namespace tw {

void run_jobs(std::size_t count, std::size_t threads, const std::function<void(std::size_t)>& job) {
  std::atomic<std::size_t> next{0};
  std::atomic<bool> stopping{false};
  std::vector<std::exception_ptr> errors(count);
  const auto work = [&] {
    const Busy busy;
    const DefaultFloatMode mode;
    for (std::size_t i = next++; i < count && !stopping; i = next++) {
      try {
        check_interrupt();
        job(i);
      } catch (const Interrupted&) {
        stopping = true;
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  };
  const auto help = [&] {
    const InterruptScope scope([&] { return stopping.load(); });
    work();
  };

  std::vector<std::future<void>> helpers;
  try {
    while (helpers.size() + 1 < std::min(count, threads))
      helpers.push_back(std::async(std::launch::async, help));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  work();
  for (const std::future<void>& helper : helpers) {
    const Idle idle;
    while (helper.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
      if (interrupted()) stopping = true;
    }
  }
  if (stopping) throw Interrupted();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace tw
