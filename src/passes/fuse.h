#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "strategy/draft.h"

namespace tw {

/// What is done at a node's place in the order.
enum class Role : std::uint8_t {
  Inside,      ///< Nothing: later kernels compute it.
  Kernel,      ///< The kernel of the group that it ends.
  Alias,       ///< A reshape, whose result is its operand's memory.
  Concat,      ///< A concatenation whose parts are written into the result, or copied there.
  Structural,  ///< The entry function carries it out.
};

struct Fusion {
  std::vector<Role> roles;         ///< By node.
  std::map<NodeId, Group> groups;  ///< By last node. A view may be in several.
  std::set<NodeId> copying;        ///< The concatenations that must copy all their parts.
};

/// The symbols that are known only part of the way through a graph. The others are those of its
/// inputs, and the names for formulas of those.
ExprMap<bool> late_symbols(const Graph& graph);

/// Gives each contraction or reduction the elementwise nodes after it, and then lets kernels
/// compute their own operands wherever that repeats no work. With `Optimize::None` every node stays
/// alone.
Fusion fuse(const Setting& setting);

}  // namespace tw
