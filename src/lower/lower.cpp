#include "lower/lower.h"

namespace tw {

Kernel lower(const ScheduleState& state, std::string name) {
  Function function = build_loops(state);
  function.body = vectorize_independent(function.body);
  function = flatten(std::move(function));
  function.name = std::move(name);
  function.body = expand_math(expand_halves(partition(unroll(function.body))));
  Kernel kernel = place_scratch(std::move(function));
  verify(kernel.function);
  return kernel;
}

}  // namespace tw
