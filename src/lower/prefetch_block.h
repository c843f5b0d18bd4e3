#pragma once

#include "lower/prefetch.h"

namespace tw {

/// This iteration's share of fetching the block that comes after `box`, which the first `depth` of
/// the `loops` have chosen. Where the box is rows with wide gaps between them, that is the box of
/// their next iteration. Otherwise it is the memory that follows.
Stmt prefetch_block(const Tensor& tensor, const Box& box, std::span<const OpenLoop> loops,
                    std::size_t depth, const KnownSizes& known);

}  // namespace tw
