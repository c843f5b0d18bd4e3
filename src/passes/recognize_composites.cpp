// Each pattern is matched backward from its last node. Whatever else needs the values in between
// keeps them alive.
#include <cmath>

#include "ir/scalar.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw {
namespace {

/// Walks up the old graph, and remembers the nodes that it has passed.
class Match {
 public:
  explicit Match(Rewriter& r) : r_(r), graph_(r.old) {}

  const Node* step(ValueId value, std::string_view op) {
    const Node* node = made_by(graph_, value, op);
    if (node != nullptr) passed_.push_back(node);
    return node;
  }

  const Node* reduction(ValueId value, std::string_view kind) {
    const Node* node = step(value, "reduce");
    return node != nullptr && node->attrs.text("kind") == kind ? node : nullptr;
  }

  /// The reduction `kind` of which `value` is `x - reduction(x)`.
  const Node* subtracted(ValueId value, std::string_view kind) {
    const Node* difference = step(value, "subtract");
    const Node* node = difference == nullptr ? nullptr : reduction(difference->inputs[1], kind);
    return node != nullptr && node->inputs[0] == difference->inputs[0] ? node : nullptr;
  }

  bool is_square_of(ValueId value, ValueId x) {
    if (const Node* power = step(value, "power")) {
      return power->inputs[0] == x && scalar_value(graph_, power->inputs[1]) == 2;
    }
    const Node* product = step(value, "multiply");
    return product != nullptr && product->inputs == std::vector{x, x};
  }

  ValueId replace(std::string_view op, ValueId x, Attrs attrs) {
    for (const Node* node : passed_) r_.also_stand_for(*node);
    return r_.add(op, {r_[x]}, std::move(attrs));
  }

 private:
  Rewriter& r_;
  const Graph& graph_;
  std::vector<const Node*> passed_;
};

/// `x / divisor`, where the divisor is `sqrt(mean(x * x) + epsilon)`.
std::optional<ValueId> normalization(Rewriter& r, ValueId x, ValueId divisor) {
  Match match(r);
  const Node* root = match.step(divisor, "sqrt");
  const Node* sum = root == nullptr ? nullptr : match.step(root->inputs[0], "add");
  if (sum == nullptr) return std::nullopt;
  const int side = scalar_value(r.old, sum->inputs[0]) ? 0 : 1;
  const auto epsilon = scalar_value(r.old, sum->inputs[side]);
  const Node* mean = match.reduction(sum->inputs[1 - side], "mean");
  if (!epsilon || mean == nullptr || !match.is_square_of(mean->inputs[0], x)) return std::nullopt;
  const Ints& axes = mean->attrs.integers("axes");
  Match centered = match;
  if (const Node* center = centered.subtracted(x, "mean");
      center != nullptr && center->attrs.integers("axes") == axes) {
    return centered.replace("normalize", center->inputs[0],
                            {{"axes", axes}, {"epsilon", *epsilon}});
  }
  return match.replace("normalize", x, {{"axes", axes}, {"epsilon", *epsilon}, {"center", 0}});
}

/// `powers / sum(powers)`, where the powers are `exp(x - max(x))`.
std::optional<ValueId> softmax(Rewriter& r, ValueId powers, ValueId divisor) {
  Match match(r);
  const Node* total = match.reduction(divisor, "sum");
  const Node* exp = match.step(powers, "exp");
  if (total == nullptr || exp == nullptr || total->inputs[0] != powers) return std::nullopt;
  const Ints& axes = total->attrs.integers("axes");
  const Node* peak = match.subtracted(exp->inputs[0], "max");
  if (peak == nullptr || axes.size() != 1 || peak->attrs.integers("axes") != axes)
    return std::nullopt;
  return match.replace("softmax", peak->inputs[0], {{"axis", axes[0]}});
}

/// GELU and a tempered softmax divide by a constant on the way into a smooth function, which does
/// not care about the last bit. Elsewhere only an exact reciprocal will do.
std::optional<ValueId> constant_division(Rewriter& r, const Node& node) {
  const Value& result = r.old[node.outputs[0]];
  const auto divisor = scalar_value(r.old, node.inputs[1]);
  if (!divisor || result.dtype != DType::Float32 ||
      !(std::abs(*divisor) > 1e-9 && std::abs(*divisor) < 1e9)) {
    return std::nullopt;
  }
  int exponent = 0;
  const bool exact = std::abs(std::frexp(*divisor, &exponent)) == 0.5;
  const Node* user =
      has_one_use(r.old, node.outputs[0]) ? &r.old.nodes()[result.users[0]] : nullptr;
  if (!exact && (user == nullptr || (!user->is("erf") && !user->is("softmax"))))
    return std::nullopt;
  const Array reciprocal(DType::Float32, r.old[node.inputs[1]].constant->shape());
  *reciprocal.data<float>() = static_cast<float>(1 / *divisor);
  return r.add("multiply", {r[node.inputs[0]], r.graph.add_constant(reciprocal)});
}

std::optional<ValueId> recognize(Rewriter& r, const Node& node) {
  if (!is_float(r.old[node.outputs[0]].dtype)) return std::nullopt;
  if (node.is("divide")) {
    if (const auto result = normalization(r, node.inputs[0], node.inputs[1])) return result;
    if (const auto result = softmax(r, node.inputs[0], node.inputs[1])) return result;
    return constant_division(r, node);
  }
  for (int side = 0; side < 2 && node.is("multiply"); ++side) {
    const Node* reciprocal = made_by(r.old, node.inputs[side], "divide");
    if (reciprocal == nullptr || scalar_value(r.old, reciprocal->inputs[0]) != 1) continue;
    if (const auto result = normalization(r, node.inputs[1 - side], reciprocal->inputs[1]))
      return result;
  }
  return std::nullopt;
}

}  // namespace

Graph recognize_composites(const Graph& graph) { return rewrite(graph, recognize); }

}  // namespace tw
