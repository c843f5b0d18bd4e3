// The match goes backward from the second product, and notes each step between the two. The steps
// are then folded, first to last, into the operands and attributes of the node.
#include "passes/recognize_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "ir/simplify.h"
#include "ops/attention.h"
#include "ops/lists.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "strategy/chooser.h"
#include "te/definition.h"

namespace tw {
namespace {

/// Beside a number this low, any score is lost in the rounding.
constexpr double swamps_scores = -1e30;

/// Far more than exporters write, and it bounds the search.
constexpr std::size_t max_steps = 16;

/// A node, and which of its operands carries the scores.
struct Link {
  const Node* node;
  int operand;

  ValueId other() const { return node->inputs[1 - operand]; }
};

bool is_softmax(const Node& node) { return node.is("softmax") || node.is("softmax_or_zeros"); }

/// Whether a node is `where(isnan(x), 0, x)`, and nothing else needs x.
bool is_nan_guard(const Graph& graph, const Node& node) {
  if (!node.is("where") || scalar_value(graph, node.inputs[1]) != 0) return false;
  const ValueId x = node.inputs[2];
  const Node* test = made_by(graph, node.inputs[0], "not_equal");
  return test != nullptr && test->inputs == std::vector{x, x} &&
         has_one_use(graph, node.inputs[0]) && graph[x].users.size() == 3 && !graph.is_output(x);
}

/// Adds the steps that lead to `value` from a product, last first, through exactly one softmax.
bool trace(const Graph& graph, const std::vector<bool>& foldable, ValueId value, bool needs_softmax,
           std::vector<Link>& steps) {
  const Node* node = graph.producer(value);
  if (node == nullptr || steps.size() > max_steps) return false;
  if (node->is("matmul")) {
    // Constant keys are better packed while compiling.
    if (needs_softmax || foldable[node->inputs[1]]) return false;
    steps.push_back({node, 0});
    return true;
  }
  const bool ends_weights =
      needs_softmax && is_softmax(*node) && node->attrs.integer("axis") == graph[value].rank() - 1;
  if (!ends_weights && !node->is("reshape") && node->pattern != Pattern::Elementwise) return false;
  for (int operand = 0; operand < std::ssize(node->inputs); ++operand) {
    const ValueId from = node->inputs[operand];
    const Shape& shape = graph[from].shape;
    const bool fits = node->is("reshape") ? !shape.empty() && !graph[value].shape.empty() &&
                                                same(shape.back(), graph[value].shape.back())
                                          : same(shape, graph[value].shape);
    const bool is_own = has_one_use(graph, from) || (operand == 2 && is_nan_guard(graph, *node));
    if (!fits || !is_own || graph[from].dtype != graph[value].dtype) continue;
    steps.push_back({node, operand});
    if (trace(graph, foldable, from, needs_softmax && !ends_weights, steps)) return true;
    steps.pop_back();
  }
  return false;
}

/// A value in the new graph, without the constant factors among the views that make it. Those go
/// into `scale`.
ValueId unscaled(Rewriter& r, ValueId value, double& scale) {
  const Node* node = has_one_use(r.old, value) ? r.old.producer(value) : nullptr;
  if (node != nullptr && node->pattern == Pattern::View) {
    const ValueId source = unscaled(r, node->inputs[0], scale);
    return source == r[node->inputs[0]] ? r[value] : r.add(node->op, {source}, node->attrs)[0];
  }
  for (int side = 0; side < 2 && node != nullptr && node->is("multiply"); ++side) {
    const auto factor = scalar_value(r.old, node->inputs[side]);
    if (!factor || !std::isnormal(static_cast<float>(*factor * scale)) ||
        !same(r.old[node->inputs[1 - side]].shape, r.old[value].shape))
      continue;
    scale *= *factor;
    return unscaled(r, node->inputs[1 - side], scale);
  }
  return r[value];
}

/// The tensor that a chain of views makes, and the factors by which they repeat elements.
Tensor as_view(const Graph& graph, ValueId value, Ints& repeats) {
  const Node* node = graph.producer(value);
  if (node == nullptr || node->pattern != Pattern::View)
    return te::placeholder(graph[value].shape, graph[value].dtype);
  const Value& source = graph[node->inputs[0]];
  for (int axis = 0; axis < source.rank() && node->is("expand"); ++axis) {
    const auto size = as_integer(graph[value].shape[axis]);
    if (size > 1 && is_constant(source.shape[axis], 1)) repeats.push_back(*size);
  }
  return define(*node, {as_view(graph, node->inputs[0], repeats)})[0];
}

/// How many neighbouring heads of a value are certainly equal.
std::int64_t count_repeats(const Graph& graph, ValueId value) {
  Ints repeats;
  const Tensor view = as_view(graph, value, repeats);
  const int axis = view.rank() - 3;
  for (const std::int64_t count : repeats) {
    if (axis < 0 || !can_prove(view.shape()[axis] % count == 0)) continue;
    Indices at = te::axes_of(replaced(view.shape(), axis, view.shape()[axis] / count));
    const Expr member = axis_variable("member", count);
    at[axis] = at[axis] * count + member;
    if (!uses(simplify(te::inline_reads(view(at), [](const Tensor&) { return true; })), member))
      return count;
  }
  return 1;
}

/// The node, as far as the steps so far make it. Values are those of the new graph.
class Builder {
 public:
  Builder(Rewriter& r, const Node& first)
      : r_(r), old_(r.old), scores_(old_[first.outputs[0]].shape), shape_(ranked(scores_)) {
    query_ = unscaled(r, first.inputs[0], scale_);
    key_ = unscaled(r, first.inputs[1], scale_);
  }

  /// Whether the node can still stand for the step.
  bool take(const Link& step) {
    const Node& node = *step.node;
    if (node.is("reshape")) return true;
    if (is_softmax(node)) {
      zeros_ = node.is("softmax") ? "never" : "masked";
      return zeros_ == "masked" || !bias_wins_;
    }
    return zeros_.empty() ? take_on_scores(step) : take_on_weights(step);
  }

  ValueId finish(const Node& second) {
    const int rank = static_cast<int>(shape_.size());
    Ints swap(rank);
    std::iota(swap.begin(), swap.end(), 0);
    std::swap(swap[rank - 1], swap[rank - 2]);
    ValueId query = lifted(query_);
    query = expanded(query, replaced(shape_, rank - 1, r_.graph[query].shape.back()));
    if (gain_) query = r_.add("multiply", {query, *gain_});

    const ValueId value = r_[second.inputs[1]];
    const bool has_one_head = is_shared(key_) && is_shared(value);
    const std::int64_t group =
        std::gcd(count_repeats(r_.graph, key_), count_repeats(r_.graph, value));
    const auto by_key_head = [&](ValueId given) {
      const ValueId x = lifted(given);
      if (has_one_head) return x;
      const Shape shape = replaced(r_.graph[x].shape, rank - 3, shape_[rank - 3]);
      if (group == 1) return expanded(x, shape);
      Ints steps(rank, 1);
      steps[rank - 3] = group;
      return r_.add("slice", {x},
                    {{"starts", Exprs(rank, 0)},
                     {"shape", replaced(shape, rank - 3, shape[rank - 3] / group)},
                     {"steps", steps}});
    };
    std::vector<ValueId> inputs{query, r_.add("transpose", {by_key_head(key_)}, {{"perm", swap}}),
                                by_key_head(value)};
    Attrs attrs{{"scale", scale_}, {"softcap", cap_}, {"fill", fill_}, {"zeros", zeros_}};
    for (const auto& [flag, operand] :
         {std::pair{"has_mask", mask_}, {"has_bias", bias_}, {"has_factor", factor_}}) {
      if (!operand) continue;
      attrs[flag] = 1;
      inputs.push_back(*operand);
    }
    ValueId result = r_.add(attention_op, inputs, attrs);
    if (kept_rows_) result = r_.add("where", {*kept_rows_, result, scalar(0)});
    return r_.reshape(result, old_[second.outputs[0]].shape);
  }

 private:
  bool take_on_scores(const Link& step) {
    const Node& node = *step.node;
    const bool is_bare = !mask_ && !bias_;
    if (node.is("tanh") && is_bare && cap_ == 0) {
      cap_ = 1;
      return true;
    }
    if (node.is("where")) return take_mask(step);
    if (node.inputs.size() != 2) return false;
    const std::optional<double> number = scalar_value(old_, step.other());
    if (node.is("add") || ((node.is("subtract") || node.is("add_or_mask")) && step.operand == 0)) {
      const ValueId term = beside(step, step.other());
      join(bias_, "add", node.is("subtract") ? r_.add("negative", {term}) : term);
      bias_wins_ = bias_wins_ || node.is("add_or_mask");
      return true;
    }
    if (node.is("maximum") && number && *number < swamps_scores && !mask_) {
      if (bias_) join(bias_, "maximum", scalar(*number));
      return true;
    }
    const bool divides = node.is("divide") && step.operand == 0;
    if (!divides && !node.is("multiply")) return false;
    if (number) return take_scale(divides ? 1 / *number : *number);
    // A factor that is the same for all keys can go to the query.
    if (!is_bare || cap_ != 0 || !is_same_for_all_keys(step.other())) return false;
    const ValueId factor = beside(step, step.other());
    join(gain_, "multiply", divides ? r_.add("divide", {scalar(1), factor}) : factor);
    return true;
  }

  bool take_scale(double factor) {
    if (!std::isnormal(static_cast<float>(factor * scale_)) || (cap_ != 0 && factor < 0))
      return false;
    scale_ *= factor;
    cap_ *= std::abs(factor);
    fill_ *= mask_ ? factor : 1;
    if (bias_) join(bias_, "multiply", scalar(factor));
    return true;
  }

  bool take_mask(const Link& step) {
    const auto fill = scalar_value(old_, step.node->inputs[3 - step.operand]);
    if (!fill || std::isnan(*fill) || (mask_ && *fill != fill_)) return false;
    fill_ = *fill;
    const ValueId kept = kept_by(step);
    join(mask_, "bitwise_and", kept);
    if (bias_) bias_ = r_.add("where", {kept, *bias_, scalar(0)});
    return true;
  }

  bool take_on_weights(const Link& step) {
    const Node& node = *step.node;
    if (is_nan_guard(old_, node) && !factor_) {
      zeros_ = "undefined";
    } else if (node.is("multiply")) {
      join(factor_, "multiply", beside(step, step.other()));
    } else if (node.is("where") && scalar_value(old_, node.inputs[3 - step.operand]) == 0) {
      clear_weights(step);
    } else {
      return false;
    }
    return true;
  }

  /// This is how a model clears the rows that its mask leaves empty. Whole rows are cleared in the
  /// result, since no factor would remove a NaN.
  void clear_weights(const Link& step) {
    if (is_same_for_all_keys(step.node->inputs[0]))
      return join(kept_rows_, "bitwise_and", kept_by(step));
    if (zeros_ == "never") zeros_ = "masked";
    join(factor_, "multiply", r_.add("where", {kept_by(step), scalar(1), scalar(0)}));
  }

  bool is_same_for_all_keys(ValueId operand) const {
    return old_[operand].rank() == 0 || is_constant(old_[operand].shape.back(), 1);
  }

  /// Where a `where` keeps the scores.
  ValueId kept_by(const Link& step) {
    const ValueId condition = beside(step, step.node->inputs[0]);
    return step.operand == 1 ? condition : r_.add("bitwise_not", {condition});
  }

  void join(std::optional<ValueId>& all, std::string_view op, ValueId next) {
    all = all ? r_.add(op, {*all, next}) : next;
  }

  ValueId scalar(double number) {
    const Array array(DType::Float32, {});
    *array.data<float>() = static_cast<float>(number);
    return r_.graph.add_constant(array);
  }

  /// Another operand of a step, whose scores may be reshaped, in the shape of the node's scores.
  ValueId beside(const Link& step, ValueId value) {
    const Shape& all = old_[step.node->outputs[0]].shape;
    if (old_[value].rank() == 0) return r_[value];
    if (same(all, scores_)) return lifted(r_[value]);
    Shape from = all;
    Shape to = shape_;
    for (int back = 1; back <= std::min(std::ssize(all), std::ssize(to)) &&
                       same(all.end()[-back], shape_.end()[-back]);
         ++back) {
      from.end()[-back] = to.end()[-back] = old_[value].shape.end()[-back];
    }
    return r_.reshape(expanded(r_[value], from), to);
  }

  Shape ranked(const Shape& shape) const {
    return joined(Shape(std::max<std::size_t>(scores_.size(), 3) - shape.size(), 1), shape);
  }

  ValueId lifted(ValueId value) { return r_.reshape(value, ranked(r_.graph[value].shape)); }

  ValueId expanded(ValueId value, const Shape& shape) {
    return same(r_.graph[value].shape, shape) ? value
                                              : r_.add("expand", {value}, {{"shape", shape}});
  }

  bool is_shared(ValueId value) const {
    return is_constant(ranked(r_.graph[value].shape).end()[-3], 1);
  }

  Rewriter& r_;
  const Graph& old_;
  Shape scores_, shape_;  ///< Of the first product, and the same with an axis for heads.
  ValueId query_, key_;
  double scale_ = 1, cap_ = 0, fill_ = -HUGE_VAL;
  std::optional<ValueId> gain_, mask_, bias_, factor_, kept_rows_;
  bool bias_wins_ = false;  ///< Whether minus infinity in it must override any score.
  std::string zeros_;       ///< Empty before the softmax.
};

}  // namespace

Graph recognize_attention(const Graph& graph, const Chooser& chooser) {
  const std::vector<bool> foldable = find_foldable(graph);
  const auto recognize = [&](Rewriter& r, const Node& second) -> std::optional<ValueId> {
    std::vector<Link> steps{{&second, 0}};
    if (!second.is("matmul") || graph[second.outputs[0]].dtype != DType::Float32 ||
        !has_one_use(graph, second.inputs[0]) ||
        !trace(graph, foldable, second.inputs[0], true, steps))
      return std::nullopt;
    const Node& first = *steps.back().node;
    const Shape& scores = graph[first.outputs[0]].shape;
    const Shape& result = graph[second.outputs[0]].shape;
    const auto is_users = [&](const Link& step) {
      return chooser.has_users_implementation(graph, *step.node);
    };
    if (!same(graph[second.inputs[0]].shape, scores) ||
        !same(replaced(result, std::ssize(result) - 1, scores.back()), scores) ||
        std::ranges::any_of(steps, is_users))
      return std::nullopt;

    Builder builder(r, first);
    for (const Link& step : std::span(steps).subspan(1, steps.size() - 2) | std::views::reverse) {
      if (!builder.take(step)) return std::nullopt;
    }
    for (const Link& step : steps | std::views::reverse) r.also_stand_for(*step.node);
    return builder.finish(second);
  };
  return map_inner_graphs(remove_dead_code(rewrite(graph, recognize)),
                          [&](const Graph& inner) { return recognize_attention(inner, chooser); });
}

}  // namespace tw
