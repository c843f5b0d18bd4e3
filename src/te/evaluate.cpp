#include <map>

#include "ir/interpreter.h"
#include "ir/tuples.h"
#include "te/definition.h"
#include "te/long_sums.h"
#include "te/tables.h"
#include "te/updates.h"

namespace tw::te {
namespace {

Stmt loops_over(const Indices& axes, Stmt body) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    body = for_loop(*axis, (*axis)->extent, body);
  }
  return body;
}

/// A wider total serves here, where no device has to have the type.
Stmt long_sum(const Tensor& tensor) {
  const Definition& definition = *tensor->definition;
  const Tensor total = make_tensor("total", DType::Float64, {});
  const Stmt update = if_then(definition.reduction->where,
                              store(total, {}, total() + cast(DType::Float64, definition.value)));
  return allocate(total, block({store(total, {}, 0), loops_over(definition.reduction->axes, update),
                                store(tensor, definition.axes, cast(tensor.dtype(), total()))}));
}

Stmt without_notes(const Stmt& stmt) {
  return as_update(stmt) ? block() : map_children(stmt, {}, without_notes);
}

/// The definition as plain loops, which owe nothing to schedules or to lowering.
Stmt plain_loops(const Tensor& tensor) {
  const Definition& definition = *tensor->definition;
  if (definition.body) return loops_over(definition.axes, without_notes(definition.body));
  Stmt element = store(tensor, definition.axes, definition.value);
  const auto& reduction = definition.reduction;
  if (reduction && !is_constant(is_long_sum(*reduction), 0)) {
    element = long_sum(tensor);
  } else if (reduction) {
    const Expr next = substitute(reduction->combine, {{reduction->left, tensor(definition.axes)},
                                                      {reduction->right, definition.value}});
    const Stmt update = if_then(reduction->where, store(tensor, definition.axes, next));
    element = block(
        {store(tensor, definition.axes, reduction->identity), loops_over(reduction->axes, update)});
  }
  return loops_over(definition.axes, if_then(definition.where, element));
}

}  // namespace

std::vector<Array> evaluate(std::span<const Tensor> outputs, std::span<const Tensor> inputs,
                            std::span<const Array> values, const ExprMap<Expr>& sizes) {
  Interpreter interpreter;
  std::map<std::uint64_t, Array> arrays;
  for (const auto& [symbol, size] : sizes) interpreter.bind(symbol, size->value);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    interpreter.bind(inputs[i], values[i]);
    arrays[inputs[i]->id] = values[i];
  }
  std::vector<Stmt> loops;
  std::vector<Tensor> of_tuples;
  for (const Tensor& stage : stages_of(outputs)) {
    const Definition& definition = *stage->definition;
    for (const Tensor& read : producers(definition)) {
      if (const Array* table = table_of(read)) interpreter.bind(read, *table);
    }
    for (const Tensor& result : results_of(stage))
      arrays[result->id] = interpreter.allocate(result);
    for (const auto& [result, start] : updates_of(definition))
      interpreter.bind(result, arrays[result->id] = arrays.at(start->id));
    if (definition.reduction && is_tuple(definition.reduction->identity))
      of_tuples.push_back(stage);
    loops.push_back(plain_loops(stage));
  }
  Stmt all = block(loops);
  for (const Tensor& stage : of_tuples) all = allocate(stage, all);
  interpreter.run(split_tuples(all));
  std::vector<Array> results;
  for (const Tensor& output : outputs) results.push_back(arrays.at(output->id));
  return results;
}

}  // namespace tw::te
