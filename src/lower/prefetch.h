#pragma once

#include <span>

#include "lower/iteration.h"

namespace tw {

struct OpenLoop {
  Expr variable, extent;
};

/// This iteration's share of fetching the memory that follows `box` in `tensor`. Together the
/// iterations of `loops` fetch as much as `box` spans.
Stmt prefetch_next(const Tensor& tensor, const Box& box, std::span<const OpenLoop> loops,
                   const KnownSizes& known);

/// The part of `box` that is new in an iteration of the last of `loops`. That is all of
/// it, unless it is a window that slides by a few rows.
Box fresh_part(Box box, std::span<const OpenLoop> loops);

}  // namespace tw
