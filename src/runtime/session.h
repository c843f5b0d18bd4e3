#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/library.h"
#include "runtime/slots.h"
#include "runtime/state.h"
#include "tilewright/array.h"

namespace tw::runtime {

class DeviceSession;
class ThreadPool;

using Clock = std::chrono::steady_clock;

/// One execution of one kernel.
struct KernelEvent {
  std::int64_t kernel = 0;  ///< An index into `Metadata::kernels`.
  Clock::time_point begin;
  Clock::time_point end;
  std::int64_t flops = 0;
  std::int64_t bytes = 0;
};

/// The state, working memory and threads that a library runs with. It serves one caller at a time.
class Session {
 public:
  /// `threads` is 0 for the default.
  Session(std::shared_ptr<const Library> library, int threads);

  const Metadata& metadata() const { return library_->metadata(); }
  int threads() const;
  State& state() { return state_; }

  /// A new session, with a copy of this one's state.
  Session branch() const;

  /// Runs on inputs in the model's order, and returns new arrays, or `out` if it is not empty.
  /// `out` may overlap the inputs. Appends to `events`, if given. Throws `InvalidInput`, after
  /// which the session is as it was. For a CUDA model, an array may view the device's memory, and
  /// a run on the caller's `stream` is not waited for.
  std::vector<Array> run(std::span<const Array> inputs, std::span<const Array> out = {},
                         std::vector<KernelEvent>* events = nullptr,
                         std::optional<void*> stream = {});

  /// The same from any state of this library, which stays as it is until the caller advances it.
  std::vector<Array> run_from(State& state, std::span<const Array> inputs,
                              std::span<const Array> out = {},
                              std::vector<KernelEvent>* events = nullptr,
                              std::optional<void*> stream = {});

  /// Gives back its working memory if it has not run between two or three of these calls.
  void rest();

 private:
  void review_memory();
  std::vector<Array> execute(State& state, std::span<const Array> inputs,
                             std::span<std::int64_t> symbols, std::span<const Array> out,
                             std::vector<KernelEvent>* events);

  std::shared_ptr<const Library> library_;
  std::shared_ptr<DeviceSession> device_;  ///< Null for a CPU.
  State state_{library_, device_};
  std::shared_ptr<ThreadPool> pool_;
  Slots slots_;
  std::uint64_t runs_ = 0, runs_at_rest_ = 0;
};

/// Loads the library that the pieces make, and runs it once on inputs in the model's order.
std::vector<Array> run_once(std::span<const Array> pieces, std::span<const Array> inputs,
                            int threads = 0);

}  // namespace tw::runtime
