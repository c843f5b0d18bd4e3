#pragma once

#include "lower/lower.h"

namespace tw {

/// The factors and conditions of a schedule that depend on the number of threads. Each is computed
/// once, where the kernel starts, so that the passes see a bounded variable and no long formula.
class Grains {
 public:
  /// The same schedule, in which each is a further symbolic size.
  ScheduleState name(ScheduleState state);

  /// Has a kernel compute those sizes.
  Kernel bind(Kernel kernel) const;

 private:
  Expr name(const Expr& formula);

  std::vector<Expr> variables_, formulas_;
};

}  // namespace tw
