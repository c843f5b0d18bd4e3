#include "lower/lower.h"

namespace tw {

Kernel lower(const ScheduleState& state, std::string name) {
  Function function = flatten(build_loops(state));
  function.name = std::move(name);
  function.body = expand_math(expand_halves(partition(unroll(function.body))));
  Kernel kernel = place_scratch(std::move(function));
  verify(kernel.function);
  return kernel;
}

}  // namespace tw
