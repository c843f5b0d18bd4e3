#pragma once

#include "strategy/draft.h"

namespace tw {

/// Whether a node is a matrix product or a convolution in the layout that the fast kernels take.
/// Their epilogues may also reshape and transpose.
bool is_contraction(const Node& node);

/// A way to compute a node other than by generated code.
struct Offer {
  std::string name;
  int priority = 0;
};

constexpr int generated_priority = 10;
constexpr int library_priority = 20;

struct Choice {
  std::optional<std::size_t> offer;  ///< None for generated code.
  std::string reason;
};

/// Decides, before fusion, between generated code and the offers for a node. The highest priority
/// wins, and among equals the earliest.
Choice choose_implementation(const Node& node, std::span<const Offer> offers);

/// Whether one kernel should compute two convolutions, of which the second reads the first.
bool should_chain(const Setting& setting, const Node& first, const Node& second);

/// Chooses how to compute a group, and schedules it.
ScheduledKernel implement(const Setting& setting, const Group& group);

/// A kernel that copies a value to memory that has the given strides, or is dense if there are
/// none.
ScheduledKernel implement_copy(const Setting& setting, ValueId source, const Exprs& strides);

}  // namespace tw
