// Which nodes oneDNN takes, and as which primitives. Every tensor stays dense and row-major, and
// strides tell the library which axis is which.
#pragma once

#include <vector>

#include "runtime/plugins/dnnl_api.h"

namespace tw::runtime::dnnl {

/// Throws `Unsupported`, with the reason, unless oneDNN takes the node. Needs no library.
void check_node(const Region& region, const RegionNode& node);

struct Use {
  Operand operand;
  std::int64_t tensor;
  Handle format;  ///< As the region holds the tensor.
};

/// One or several nodes in a row.
struct Operation {
  Handle description;  ///< Null if the result or the source is empty.
  float fill = 0;      ///< What the result then holds.
  std::vector<Use> uses;
  std::int64_t result = 0;
  std::optional<std::int64_t> addend;  ///< What the result must hold beforehand.
  std::size_t node_count = 1;
};

/// The node at `index`, which is not a reshape, with as much of its composite as the primitive can
/// absorb. The region's sizes must all be known.
Operation make_operation(const Region& region, std::size_t index);

}  // namespace tw::runtime::dnnl
