// One kernel, checked against another build of it and timed beside that. A trial holds all that it
// needs, so any worker can take it, also one that has just been restarted.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runner/messages.h"

namespace tw::runtime {
class ThreadPool;
}

namespace tw::runner {

struct TrialInput {
  std::int64_t id = 0;  ///< Inputs with the same one have the same elements.
  DType dtype = DType::Float32;
  std::vector<std::int64_t> shape;
  bool is_weights = false;
  Array contents;  ///< If it is empty, they are made up.
  Array packing;   ///< Unless it is empty, a library that makes of them what the kernel reads.
};

struct Contender {
  Array library;
  std::vector<TrialInput> inputs;
};

struct Trial {
  Contender baseline, candidate;
  int threads = 0;
  std::int64_t footprint = 0;  ///< The bytes that pass through the caches in one run of the model.
  bool holds_weights = false;  ///< Whether they are in the libraries, and so have to be evicted.
  double seconds = 0;          ///< To spend on timing.
  double timeout = 0;

  /// Whether both are whole models. They are timed but not compared, since a last digit may change
  /// what a model selects. The weights are their own, so nothing is evicted.
  bool is_model = false;
};

struct TrialResult {
  std::string status;  ///< "ok", "wrong", "failed", "crashed" or "timeout".
  std::string message;
  double ms = 0, baseline_ms = 0;
  int threads = 0;
};

// The readers throw `Error` at a malformed message.
Message to_message(const Trial& trial, std::int64_t id);
Message to_message(const TrialResult& result, std::int64_t id);
Trial read_trial(const Message& message);
TrialResult read_trial_result(const Message& message);

/// Carries out a trial that `is_model`.
TrialResult race_models(const Trial& trial);

/// Carries out trials in this process.
class TrialBench {
 public:
  /// Throws `Unsupported` if the kernels cannot run on this machine at all.
  TrialResult run(const Trial& trial);

 private:
  class Side;
  struct Reference;

  void grow_weights(std::int64_t bytes);
  Array cold_weights(const Array& like, int side);
  void evict_all_but(std::span<const Array> inputs) const;
  TrialResult race(const Trial& trial, Side& baseline, Side& candidate, std::span<const Array> out);

  /// Stands for all of a model's weights. Each run reads the next part of it, so what a run reads
  /// has been out of use for as long as in the model.
  Array weights_;
  std::size_t weights_used_ = 0;
  std::array<std::size_t, 2> cursors_{};
  std::shared_ptr<runtime::ThreadPool> pool_;  ///< Kept from one trial to the next.
  std::shared_ptr<Reference> reference_;       ///< The last baseline, which is often the next.
};

}  // namespace tw::runner
