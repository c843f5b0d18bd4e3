// Stages that read a window around each element.
#pragma once

#include "strategy/cpu/loops.h"

namespace tw::cpu {

/// Windows and distances are measured in the middle of an image whose open sizes are this.
constexpr std::int64_t sample_size = 1024;

/// The rows in a window that `loads` move down `axis` as the reader goes down its own; else 0.
std::int64_t window_size(const std::vector<Expr>& loads, int axis, const Definition& reader,
                         int reader_axis);

/// Computes a vector in each of several rows at once, which then share their loads. Returns false,
/// and takes no step, unless the nest is one small stencil.
bool schedule_stencil(Schedule& s, const Nest& nest, const Target& target);

}  // namespace tw::cpu
