#include "lower/lower.h"

#include "lower/grain.h"
#include "lower/transpose_tiles.h"
#include "lower/unswitch.h"

namespace tw {

Kernel lower(const ScheduleState& state, std::string name) {
  Grains grains;
  Function function = build_loops(grains.name(state));
  function.body = vectorize_independent(function.body);
  function = flatten(std::move(function));
  function.body = transpose_tiles(function.body);
  function.name = std::move(name);
  function.body = partition(unswitch(unroll(function.body)));
  function.body = expand_math(expand_halves(function.body, true), true);
  Kernel kernel = grains.bind(place_scratch(std::move(function)));
  kernel.function.scalars = symbols_of(state);
  verify(kernel.function);
  return kernel;
}

}  // namespace tw
