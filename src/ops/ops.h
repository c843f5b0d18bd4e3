#pragma once

#include <string_view>
#include <vector>

#include "graph/op.h"

namespace tw {

const std::vector<OpRef>& all_ops();

/// Throws `Unsupported`, offering the nearest name, if there is no such operator.
const OpRef& find_op(std::string_view name);

}  // namespace tw
