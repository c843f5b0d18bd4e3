#include "lower/grain.h"

#include "ir/facts.h"

namespace tw {

Expr Grains::name(const Expr& formula) {
  if (!formula.defined() || !uses(formula, threads())) return formula;
  const auto most = Facts().upper_bound(formula);
  formulas_.push_back(substitute(formula - 1, {{threads(), thread_count()}}));
  return variables_.emplace_back(most ? axis_variable("grain", *most) : size_variable("grain")) + 1;
}

ScheduleState Grains::name(ScheduleState state) {
  for (Stage& stage : state.stages) {
    for (Relation& relation : stage.relations) relation.factor = name(relation.factor);
  }
  for (Step& step : state.trace) {
    if (!step.variant) continue;
    if (uses(step.factor, threads()))
      step.factor = substitute(step.factor, {{threads(), name(threads())}});
    step.variant = std::make_shared<const ScheduleState>(name(*step.variant));
  }
  return state;
}

Kernel Grains::bind(Kernel kernel) const {
  Function& function = kernel.function;
  for (std::size_t i = 0; i < variables_.size(); ++i)
    function.body = let(variables_[i], formulas_[i], function.body);
  kernel.scratch_bytes = substitute(kernel.scratch_bytes, variables_, formulas_);
  return kernel;
}

}  // namespace tw
