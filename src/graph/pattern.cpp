#include "graph/pattern.h"

#include <algorithm>

#include "ir/simplify.h"
#include "te/definition.h"
#include "te/tables.h"

namespace tw {
namespace {

bool reads_in_place(const Expr& load, const Tensor& result) {
  const Tensor& source = load->tensor;
  if (source.rank() == 0) return true;
  if (source.rank() != result.rank()) return false;
  for (int axis = 0; axis < source.rank(); ++axis) {
    const Expr& size = source.shape()[axis];
    const bool aligned = same(load->args[axis], result->definition->axes[axis]) &&
                         same(size, simplify(result.shape()[axis]));
    if (!aligned && !(is_constant(size, 1) && is_constant(load->args[axis], 0))) return false;
  }
  return true;
}

}  // namespace

Pattern classify(std::span<const Tensor> inputs, std::span<const Tensor> results) {
  const std::vector<Tensor> stages = te::stages_of(results);
  if (results.size() != 1 || !std::ranges::all_of(stages, te::is_injective)) {
    return Pattern::Complex;
  }
  if (stages.size() != 1 || inputs.empty()) return Pattern::Injective;
  // A table would not follow the operands into another shape.
  if (std::ranges::any_of(te::producers(*results[0]->definition), te::is_table))
    return Pattern::Injective;

  const Expr& value = results[0]->definition->value;
  const auto reads_memory = [](const Expr& index) { return index->reads_memory; };
  if (inputs.size() == 1 && value->kind == Kind::Load &&
      std::ranges::none_of(value->args, reads_memory)) {
    return Pattern::View;
  }

  // A formula that looks at its own position, as padding does, would not survive a change of shape.
  bool in_place = true;
  const Expr formula = transform(value, [&](const Expr& expr) {
    if (expr->kind != Kind::Load) return expr;
    in_place = in_place && reads_in_place(expr, results[0]);
    return variable("element", expr.dtype());
  });
  const auto is_used = [&](const Expr& axis) { return uses(formula, axis); };
  return in_place && std::ranges::none_of(results[0]->definition->axes, is_used)
             ? Pattern::Elementwise
             : Pattern::Injective;
}

}  // namespace tw
