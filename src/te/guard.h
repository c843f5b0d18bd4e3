// Users' indices are not trusted. What cannot be proved is checked when the kernel runs.
#pragma once

#include <string>
#include <vector>

#include "te/definition.h"

namespace tw::te {

/// Something that the sizes must satisfy. Each "{}" in `message` stands for the next of `values`.
struct Precondition {
  Expr condition;
  std::string message;
  std::vector<Expr> values;
};

/// The definition of `stage`, such that it touches nothing outside a tensor as long as the
/// conditions that are added to `preconditions` hold. An index whose range the sizes alone decide
/// costs one of those; any other that is in doubt gets a `require`.
Definition guard_indices(const Tensor& stage, std::vector<Precondition>& preconditions);

}  // namespace tw::te
