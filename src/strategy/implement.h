#pragma once

#include "strategy/draft.h"

namespace tw {

/// Whether a node is a matrix product or a convolution in the layout that the fast kernels take.
/// Their epilogues may also reshape and transpose.
bool is_contraction(const Node& node);

constexpr int loops_priority = 1;
constexpr int generated_priority = 10;
constexpr int plugin_priority = 20;

/// A named implementation that applies to a kernel. It refers to the kernel's setting and group.
struct KernelImplementation {
  std::string name;
  int priority = 0;
  std::function<ScheduledKernel()> build;
  double cost = 0;       ///< By formula, to decide among Tilewright's own of one priority.
  int specificity = -1;  ///< Of the target of a user's implementation, from 0.

  bool is_users() const { return specificity >= 0; }
};

/// Tilewright's own, of which there is at least one.
std::vector<KernelImplementation> built_in_implementations(const Setting& setting,
                                                           const Group& group);

/// Whether one kernel should compute two convolutions, of which the second reads the first.
bool should_chain(const Setting& setting, const Node& first, const Node& second);

/// Chooses how to compute a group, and schedules it.
ScheduledKernel implement(const Setting& setting, const Group& group);

/// The results of a draft, as its operators define them.
std::vector<Tensor> defined_outputs(Draft& draft);

/// The same, under the schedule that any tensor expression gets.
ScheduledKernel as_defined(Draft& draft);

/// A kernel that copies a value to memory that has the given strides, or is dense if there are
/// none.
ScheduledKernel implement_copy(const Setting& setting, ValueId source, const Exprs& strides);

}  // namespace tw
