#include <algorithm>
#include <cmath>

#include "graph/layout.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "passes/weights.h"

namespace tw {
namespace {

/// Whether a value is a constant with one finite number for each channel, along `axis`.
bool is_per_channel(const Value& value, const Expr& channels, std::size_t axis) {
  if (!value.constant || value.dtype != DType::Float32 || value.shape.size() <= axis) return false;
  const std::span numbers(value.constant->data<float>(), value.constant->size());
  return same(value.shape[axis], channels) && as_integer(channels) == value.constant->size() &&
         std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); });
}

std::optional<ValueId> fold_scale(Rewriter& r, const Node& node) {
  if (!node.is("multiply")) return std::nullopt;
  const Graph& graph = r.old;
  const int side = graph[node.inputs[0]].constant ? 0 : 1;
  const ValueId scale = node.inputs[side];
  ValueId operand = node.inputs[1 - side];
  const Node* bias = has_one_use(graph, operand) ? made_by(graph, operand, "add") : nullptr;
  if (bias != nullptr) operand = bias->inputs[0];
  const Node* conv = graph.producer(operand);
  if (conv == nullptr || !is_convolution(*conv) || !has_one_use(graph, operand))
    return std::nullopt;
  const std::string& data = conv->attrs.text("data_layout");
  const std::string& kernel = conv->attrs.text("kernel_layout");
  if (letters_of(data) != data || letters_of(kernel) != kernel) return std::nullopt;
  const Value& weights = graph[conv->inputs[1]];
  const Expr& channels = weights.shape[kernel.find('O')];
  const bool is_encoded = as_encoded(graph, conv->inputs[1]).has_value();
  // Floats that other nodes read too would be stored again.
  const bool is_own = weights.constant && (has_one_use(graph, conv->inputs[1]) ||
                                           weights.constant->size() <= min_encoded_elements);
  if ((!is_encoded && !is_own) || !is_per_channel(graph[scale], channels, data.find('C')) ||
      (bias != nullptr && !is_per_channel(graph[bias->inputs[1]], channels, data.find('C')))) {
    return std::nullopt;
  }
  Shape shape(weights.rank(), 1);
  shape[kernel.find('O')] = channels;
  r.also_stand_for(*conv);
  const ValueId factor = r.reshape(r[scale], shape);
  const auto scaled = is_encoded ? scale_encoded(r, r[conv->inputs[1]], factor)
                                 : r.add("multiply", {r[conv->inputs[1]], factor});
  if (!scaled) return std::nullopt;
  const ValueId result = r.add(conv->op, {r[conv->inputs[0]], *scaled}, conv->attrs)[0];
  if (bias == nullptr) return result;
  return r.add("add", {result, r.add("multiply", {r[bias->inputs[1]], r[scale]})});
}

}  // namespace

Graph fold_scales(const Graph& graph) { return rewrite(graph, fold_scale); }

}  // namespace tw
