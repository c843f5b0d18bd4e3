#pragma once

#include <list>
#include <optional>
#include <utility>

#include "tune/measurer.h"
#include "tune/progress.h"

namespace tw::tuning {

/// Kernels that win alone can lose in a model, where they meet other caches and other threads'
/// work. This measures the whole model with the records, and withdraws them if it is slower.
class ModelCheck {
 public:
  ModelCheck(const Workload& workload, std::list<Effort>& efforts, Measurer& measurer,
             const RecordWriter& writer, Progress& progress)
      : workload_(workload),
        efforts_(efforts),
        measurer_(measurer),
        writer_(writer),
        progress_(progress) {}

  /// Once there is something to check, compiles the model without records. That tells how much of
  /// the `budget` the check will need.
  void prepare(double budget);
  double reserved_seconds() const { return reserved_seconds_; }

  /// The longer tuning has taken, the longer this measures.
  void run(double seconds_spent);

  /// Without the records and with those that remain. Both are 0 if they are not known.
  std::pair<double, double> times() const { return {before_ms_, after_ms_}; }

 private:
  bool changes_model() const;
  double expected_ms() const;
  bool withdraw(bool spares_inherited, double speedup);
  void restore_rivals();

  const Workload& workload_;
  std::list<Effort>& efforts_;
  Measurer& measurer_;
  const RecordWriter& writer_;
  Progress& progress_;
  std::optional<runner::Contender> untuned_;
  double reserved_seconds_ = 0, before_ms_ = 0, after_ms_ = 0;
};

}  // namespace tw::tuning
