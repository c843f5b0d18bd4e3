// Loop arrangements that suit any stage on a CPU.
#pragma once

#include <vector>

#include "target/target.h"
#include "tilewright/schedule.h"

namespace tw::cpu {

/// A stage that is computed whole, and those that are computed piece by piece inside it.
struct Nest {
  Tensor host;
  std::vector<Tensor> tenants;
  std::vector<int>
      shared_axes;  ///< Of the host. Splitting these repeats none of the tenants' work.
};

/// A nest with no tenants yet.
Nest nest_of(const Schedule& s, const Tensor& host);

/// Makes the outer loops parallel, places the tenants, and vectorizes every stage.
void schedule_nest(Schedule& s, const Nest& nest, const Target& target);

/// Vectorizes a stage that has been placed, along whichever loop steps through memory.
void vectorize_stage(Schedule& s, const Tensor& stage, const Target& target);

/// A stage's loops, without those around it.
std::vector<Loop> own_loops(const Schedule& s, const Tensor& stage);

/// Whether so many vector operations repay handing them to other threads.
bool repays_threads(double operations);

}  // namespace tw::cpu
