#pragma once

#include <string>
#include <vector>

#include "tilewright/te.h"

namespace tw::te {

/// `te::compute_tuple` for elements that have been written in terms of `axes` already.
std::vector<Tensor> compute_tuple_over(const Indices& axes, const Tuple& values,
                                       const std::string& name);

}  // namespace tw::te
