#pragma once

#include <vector>

#include "common/dice.h"
#include "ir/expr.h"
#include "tilewright/array.h"
#include "tilewright/schedule.h"

namespace tw::testing {

/// Its results are exact in whichever order a reduction runs. A few read out of bounds.
struct RandomProgram {
  std::vector<Tensor> inputs, outputs;
  std::vector<Array> values;
  ExprMap<Expr> sizes;
};

RandomProgram random_program(Dice& dice);

/// Tries one step, which is often illegal.
void take_random_step(Dice& dice, Schedule& schedule);

}  // namespace tw::testing
