// How stages read their operands, for the schedules of every target.
#pragma once

#include <vector>

#include "te/definition.h"
#include "tilewright/schedule.h"

namespace tw {

/// A stage's definition as the steps so far have left it.
const Definition& definition_of(const Schedule& s, const Tensor& stage);

/// The distinct loads of `tensor` in a definition.
std::vector<Expr> loads_of(const Tensor& tensor, const Definition& reader);

/// Whether it has a load of `tensor` whose place no data decides, and so can be fetched ahead.
bool reads_in_order(const Tensor& tensor, const Definition& reader);

/// The trailing indices of `at` that a tensor of `shape` has, with 0 along axes that it broadcasts.
Indices broadcast(Indices at, const Shape& shape);

}  // namespace tw
