// Vectors that hold whole pixels.
#pragma once

#include <optional>

#include "strategy/cpu/strides.h"

namespace tw::cpu {

/// How to vectorize a stage whose last axis is too short for a vector, as the colours of an image
/// are, or that divides its index by an odd number. With whole periods in a vector, the lanes of
/// every vector lie alike, so that a load and a shuffle serve in place of a gather.
struct Pixels {
  int axis = none;           ///< Along a row.
  int last = none;           ///< Of the colours, or else the same.
  std::int64_t count = 0;    ///< In a vector.
  std::int64_t colours = 1;  ///< Of a pixel.
  bool are_apart = false;    ///< Whether each colour has a vector of its own until it is stored.
};

std::optional<Pixels> find_pixels(const Accesses& stage, const Target& target);

/// `loops` are the stage's own, by axis. Gives the loop over vectors.
Loop vectorize_pixels(Schedule& s, const Tensor& stage, const std::vector<Loop>& loops,
                      const Pixels& pixels);

}  // namespace tw::cpu
