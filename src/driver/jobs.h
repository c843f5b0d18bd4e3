#pragma once

#include <cstddef>
#include <functional>

namespace tw {

/// Runs jobs 0 to `count` - 1 on at most `threads` threads, of which the caller's is one. Rethrows
/// the error of the first job that has one, so that the message is repeatable. An interruption of
/// the caller reaches the other threads too.
void run_jobs(std::size_t count, std::size_t threads, const std::function<void(std::size_t)>& job);

}  // namespace tw
