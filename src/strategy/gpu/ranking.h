#pragma once

#include "ops/ranking.h"

namespace tw::gpu {

/// Sorts and suppresses with all the threads of a block, one block for each row.
Ranker parallel_ranker();

}  // namespace tw::gpu
