#include "graph/fold.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "graph/decode.h"
#include "graph/structure.h"
#include "ir/index_check.h"
#include "ir/simplify.h"
#include "support/float_mode.h"
#include "te/definition.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// Enough for the per-channel values of a wide layer. The folding pass compiles anything larger.
constexpr double max_interpreted_points = 8192;

/// Statements may take time quadratic in the size of what they read.
constexpr double max_imperative_operand = 256;

/// A formula that grows deeper is computed as data instead.
constexpr int max_formula_depth = 48;

/// The number of points, which is infinite if a size is symbolic.
double volume(std::span<const Expr> shape) {
  double points = 1;
  for (const Expr& size : shape) {
    const auto value = as_integer(size);
    if (!value) return HUGE_VAL;
    points *= static_cast<double>(*value);
  }
  return points;
}

double reduction_volume(const Definition& definition) {
  if (!definition.reduction) return 1;
  Shape extents;
  for (const Expr& axis : definition.reduction->axes) extents.push_back(axis->extent);
  return volume(simplify(extents));
}

bool is_cheap(const Tensor& stage) {
  const Definition& definition = *stage->definition;
  const double points = volume(simplify(stage.shape()));
  if (points > max_interpreted_points) return false;
  if (definition.value.defined()) {
    return points * reduction_volume(definition) <= max_interpreted_points;
  }
  return std::ranges::all_of(te::producers(definition), [](const Tensor& operand) {
    return volume(simplify(operand.shape())) <= max_imperative_operand;
  });
}

/// Evaluates a tensor expression at constant indices, leaving symbols as they are.
class PartialEvaluator {
 public:
  std::unordered_map<std::uint64_t, Exprs> operands;
  std::vector<Requirement> requirements;

  /// Undefined if the element has no formula.
  Expr element(const Tensor& tensor, const Indices& indices) {
    if (--fuel_ < 0 || !as_integers(indices)) return {};
    if (te::is_input(tensor)) {
      if (!operands.contains(tensor->id)) return {};  // It is a table.
      const Exprs& elements = operands.at(tensor->id);
      const auto position = as_integer(flatten_index(indices, tensor.shape())).value_or(-1);
      return position >= 0 && position < std::ssize(elements) ? elements[position] : Expr();
    }
    const Definition& definition = *tensor->definition;
    if (!definition.value.defined()) return {};
    if (definition.reduction) return reduce(definition, indices);
    return evaluate(substitute(definition.value, definition.axes, indices));
  }

 private:
  Expr reduce(const Definition& definition, const Indices& indices) {
    const Reduction& reduction = *definition.reduction;
    const double points = reduction_volume(definition);
    if (points > max_known_elements) return {};
    Indices axes = definition.axes;
    Shape extents;
    for (const Expr& axis : reduction.axes) {
      axes.push_back(axis);
      extents.push_back(simplify(axis->extent));
    }
    Expr total = reduction.identity;
    for (int point = 0; point < points; ++point) {
      Indices at = indices;
      for (const Expr& index : unflatten_index(point, extents)) at.push_back(index);
      if (!can_prove(substitute(reduction.where, axes, at))) return {};
      const Expr value = evaluate(substitute(definition.value, axes, at));
      if (!value.defined()) return {};
      total = substitute(reduction.combine, Exprs{reduction.left, reduction.right},
                         Exprs{total, value});
    }
    return total;
  }

  Expr evaluate(const Expr& expr, bool conditional = false) {
    if (expr->kind == Kind::Call) return {};  // A tuple is no formula.
    if (expr->args.empty() && expr->kind != Kind::Load) return expr;
    Exprs args;
    for (const Expr& arg : expr->args) {
      const bool is_branch = expr->kind == Kind::Select && !args.empty();
      const Expr value = evaluate(arg, conditional || is_branch);
      if (!value.defined()) return {};
      args.push_back(simplify(value));
      if (expr->kind != Kind::Select || is_branch) continue;
      if (const auto chosen = as_integer(args[0])) {
        return evaluate(expr->args[*chosen != 0 ? 1 : 2], conditional);
      }
    }
    if (expr->kind == Kind::Load) return element(expr->tensor, args);
    if (expr->kind != Kind::Require) return with_args(expr, args);
    if (can_prove(args[0])) return args[1];
    if (conditional || can_prove(!args[0])) return {};
    requirements.push_back({args[0], fault_message(expr, "{}"), {args.begin() + 2, args.end()}});
    return args[1];
  }

  int fuel_ = 32 * max_known_elements;
};

}  // namespace

bool has_symbols(const Attrs& attrs) {
  return std::ranges::any_of(attrs, [](const auto& attr) {
    const auto* exprs = std::get_if<Exprs>(&attr.second);
    return exprs &&
           std::ranges::any_of(*exprs, [](const Expr& e) { return e->kind != Kind::Const; });
  });
}

bool widens_weights(const Graph& graph, const Node& node, std::span<const TensorType> results) {
  if (node.is("dequantize")) return results[0].rank() >= 2;
  if (!node.is("cast") && !node.is("dequantize_blocks")) return false;
  const TensorType& result = results[0];
  const auto is_long = [](const Expr& size) { return !is_constant(size, 1); };
  return is_float(result.dtype) && size_of(graph[node.inputs[0]].dtype) < size_of(result.dtype) &&
         std::ranges::count_if(result.shape, is_long) >= 2 &&
         volume(result.shape) > min_encoded_elements;
}

std::optional<std::vector<Array>> fold_constants(const Graph& graph, const Node& node,
                                                 std::span<const Tensor> inputs,
                                                 std::span<const Tensor> results) {
  std::vector<Array> values;
  for (const ValueId input : node.inputs) {
    if (!graph[input].constant) return std::nullopt;
    values.push_back(*graph[input].constant);
  }
  if (has_symbols(node.attrs)) return std::nullopt;
  if (node.is("reshape")) {
    return std::vector{values[0].reshaped(*as_integers(node.attrs.exprs("shape")))};
  }
  if (!std::ranges::all_of(te::stages_of(results), is_cheap)) return std::nullopt;
  try {
    const DefaultFloatMode mode;
    return te::evaluate(results, inputs, values);
  } catch (const InvalidInput&) {
    return std::nullopt;  // The node may never run. If it does, the run reports the bad value.
  }
}

std::optional<Exprs> fold_formulas(const Graph& graph, const Node& node,
                                   std::span<const Tensor> inputs, const Tensor& result,
                                   std::vector<Requirement>& requirements) {
  const Shape shape = simplify(result.shape());
  const double count = volume(shape);
  if (count > max_known_elements) return std::nullopt;
  PartialEvaluator evaluator;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    auto elements = known_elements(graph, node.inputs[i]);
    if (!elements) return std::nullopt;
    evaluator.operands[inputs[i]->id] = std::move(*elements);
  }
  Exprs elements;
  for (int position = 0; position < count; ++position) {
    const Expr element = evaluator.element(result, unflatten_index(position, shape));
    if (!element.defined() || element->depth > max_formula_depth) return std::nullopt;
    elements.push_back(simplify(element));
  }
  for (Requirement& requirement : evaluator.requirements) {
    requirements.push_back(std::move(requirement));
  }
  return elements;
}

}  // namespace tw
