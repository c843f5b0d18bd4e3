// What the half-precision types mean in a graph: how a value is stored, not how it is computed.
// passes/widen_halves.cpp carries that out.
#pragma once

#include "graph/op.h"

namespace tw {

/// How an operator treats half-precision operands.
enum class HalfUse : std::uint8_t {
  Computes,  ///< It works on their `Float32` values, and its results are not rounded.
  Moves,     ///< It copies their elements, in whichever type they have.
  Converts,  ///< It is a cast.
  Keeps,     ///< It needs the stated types, as a bitcast and a user's operator do.
};

HalfUse half_use(const Op& op, const Attrs& attrs);

/// A `cast` from `Float32` that only gives a result the half-precision type that its operator
/// promises. The model did not ask for it, so it rounds only if the result is stored.
const OpRef& implied_cast();

}  // namespace tw
