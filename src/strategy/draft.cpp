#include "strategy/draft.h"

#include <algorithm>
#include <set>

#include "graph/attrs.h"
#include "graph/layout.h"
#include "graph/structure.h"
#include "ir/simplify.h"
#include "schedule/decisions.h"
#include "strategy/auto_schedule.h"
#include "strategy/estimate.h"

namespace tw {
namespace {

Tensor with_address(const Tensor& tensor, Indices axes, const Expr& address) {
  TensorNode node = *tensor.operator->();
  node.address_axes = std::move(axes);
  node.address = simplify(address);
  return Tensor(std::make_shared<const TensorNode>(std::move(node)));
}

Expr inlined(const Expr& expr) {
  return te::inline_reads(expr, [](const Tensor&) { return true; });
}

/// Where an element is after a reshape. Axes that stay as they are keep their indices.
Indices reshaped(Indices at, Shape from, Shape to) {
  Indices tail;
  while (!from.empty() && !to.empty() && same(from.back(), to.back())) {
    tail.insert(tail.begin(), at.back());
    for (Exprs* list : {&at, &from, &to}) list->pop_back();
  }
  Indices result = unflatten_index(simplify(flatten_index(at, from)), to);
  result.insert(result.end(), tail.begin(), tail.end());
  return result;
}

/// The nodes that apply the same operator to the same second operand. `node` is among them.
std::vector<const Node*> sharers_of(const Graph& graph, const Node& node) {
  std::vector<const Node*> sharers;
  for (const NodeId user : graph[node.inputs[1]].users) {
    const Node& other = graph.nodes()[user];
    if (other.op == node.op && other.inputs[1] == node.inputs[1]) sharers.push_back(&other);
  }
  return sharers;
}

}  // namespace

bool Draft::shares_weights() const {
  const auto differs = [&](const Node* other) {
    return !same(graph()[other->outputs[0]].shape, graph()[anchor().outputs[0]].shape);
  };
  const ValueId weights = anchor().inputs[1];
  return is_foldable(weights) && (setting_.uses.shared.contains(weights) ||
                                  std::ranges::any_of(sharers_of(graph(), anchor()), differs));
}

const Node& Draft::largest_sharer() const {
  if (!is_foldable(anchor().inputs[1])) return anchor();
  std::vector<const Node*> sharers = sharers_of(graph(), anchor());
  std::erase_if(sharers, [&](const Node* other) { return !same(other->attrs, anchor().attrs); });
  return *std::ranges::max(sharers, {}, [&](const Node* other) {
    return typical(product(graph()[other->outputs[0]].shape));
  });
}

bool Draft::computes(ValueId value) const {
  return std::ranges::binary_search(group_.nodes, graph()[value].producer);
}

Expr Draft::offset(ValueId value, const Indices& at) const {
  const auto strides = setting_.strides.find(value);
  if (strides == setting_.strides.end()) return flatten_index(at, graph()[value].shape);
  Expr sum = 0;
  for (std::size_t axis = 0; axis < at.size(); ++axis) sum = sum + at[axis] * strides->second[axis];
  return sum;
}

Tensor Draft::input(ValueId value, const Shape& shape) {
  const Value& source = graph()[value];
  if (source.constant && source.constant->size() == 1) {
    return te::compute(shape, [&](const Indices&) { return elements_of(*source.constant)[0]; });
  }
  Tensor result = te::placeholder(shape, source.dtype, source.constant ? "constant" : "input");
  if (setting_.strides.contains(value)) {
    const Indices axes = te::axes_of(shape);
    result = with_address(result, axes, offset(value, axes));
  }
  inputs_.push_back({result, {value}});
  return result;
}

std::optional<Encoded> Draft::encoded(ValueId value) const {
  return is_foldable(value) ? as_encoded(graph(), value) : std::nullopt;
}

Tensor Draft::plane(const Encoded& weights, std::size_t index) {
  const ValueId value = weights.planes[index].value;
  const Field field = weights.field(graph(), index);
  const Shape& shape = graph()[value].shape;
  if (entries_per_element(field) == 1 || is_constant(product(shape), 1) ||
      setting_.stand_ins.contains(value)) {
    return tensor(value);
  }
  const Unpack unpack = std::bind_front(unpack_row, field);
  const Tensor bits = packed(value, std::bind_front(pack_rows, field), unpack);
  return decoders_.emplace_back(te::compute(shape, std::bind_front(unpack, bits), "entries"));
}

Expr Draft::read_plane(const Encoded& weights, std::size_t index, const Indices& at) {
  return inlined(plane(weights, index)(weights.planes[index].entry_of(graph(), at)));
}

std::optional<Tensor> Draft::decoded(ValueId value) {
  if (const auto found = setting_.stand_ins.find(value); found != setting_.stand_ins.end()) {
    const auto& [type, unpack] = found->second;
    const Tensor copy = te::placeholder(type.shape, type.dtype, "panels");
    inputs_.push_back({copy, {value}});
    const auto element = [&](const Indices& at) {
      return cast(graph()[value].dtype, unpack(copy, at));
    };
    return decoders_.emplace_back(te::compute(graph()[value].shape, element, "unpacked"));
  }
  const std::optional<Encoded> weights = encoded(value);
  if (!weights) return std::nullopt;
  std::vector<Tensor> planes;
  for (std::size_t i = 0; i < weights->planes.size(); ++i) planes.push_back(plane(*weights, i));
  return decoders_.emplace_back(define(*graph().producer(value), planes)[0]);
}

Tensor Draft::tensor(ValueId value) {
  if (const auto found = tensors_.find(value); found != tensors_.end()) return found->second;
  if (!computes(value)) {
    const std::optional<Tensor> stage = decoded(value);
    return tensors_[value] = stage ? *stage : input(value, graph()[value].shape);
  }
  const Node& node = *graph().producer(value);
  if (node.is("reshape") && !computes(node.inputs[0]) && !encoded(node.inputs[0]) &&
      !setting_.strides.contains(node.inputs[0]) && !setting_.stand_ins.contains(node.inputs[0])) {
    return tensors_[value] = input(node.inputs[0], graph()[value].shape);
  }
  std::vector<Tensor> operands;
  for (const ValueId operand : node.inputs) operands.push_back(tensor(operand));
  std::vector<Tensor> results = define(node, operands);
  const auto decodes = [&](const Tensor& stage) { return is_among(stage, decoders_); };
  if (node.pattern != Pattern::Complex && std::ranges::any_of(operands, decodes)) {
    Definition definition = *results[0]->definition;
    definition.value = te::inline_reads(definition.value, decodes);
    results[0] = te::define(std::move(definition), results[0].name());
  }
  for (std::size_t i = 0; i < results.size(); ++i) tensors_[node.outputs[i]] = results[i];
  return tensors_[value];
}

std::vector<Tensor> Draft::operands() {
  std::vector<Tensor> all;
  for (const ValueId value : anchor().inputs) all.push_back(tensor(value));
  return all;
}

void Draft::provide(const std::vector<Tensor>& results) {
  for (std::size_t i = 0; i < results.size(); ++i) tensors_[anchor().outputs[i]] = results[i];
}

Expr Draft::read(ValueId value, Indices at) { return inlined(tensor(value)(std::move(at))); }

Tensor Draft::packed(ValueId value, const std::function<Tensor(const Tensor&)>& pack,
                     Unpack unpack) {
  if (!is_foldable(value)) {
    const Tensor stage = pack(tensor(value));
    Definition definition = *stage->definition;
    definition.value = inlined(definition.value);
    return te::define(std::move(definition), stage.name());
  }
  const Tensor weights = te::placeholder(graph()[value].shape, graph()[value].dtype, "weights");
  const Tensor stage = pack(weights);
  const Tensor result = te::placeholder(stage.shape(), stage.dtype(), stage.name());
  const Decider untuned;  // Packing is done once, while compiling.
  inputs_.push_back(
      {result, {value, auto_schedule({weights}, {stage}, target().host()), std::move(unpack)}});
  return result;
}

Element Draft::apply(const Node& node, const std::map<ValueId, Element>& elements) {
  const auto is_carried = [&](ValueId value) { return elements.contains(value); };
  const ValueId carried = *std::ranges::find_if(node.inputs, is_carried);
  Element element = elements.at(carried);
  if (node.is("reshape")) {
    return {reshaped(element.at, graph()[carried].shape, graph()[node.outputs[0]].shape),
            element.value};
  }
  if (node.is("transpose")) {
    Indices at;
    for (const std::int64_t axis : node.attrs.integers("perm")) at.push_back(element.at[axis]);
    return {at, element.value};
  }
  if (node.is("layout_store") || node.is("layout_transform")) {
    const Layout to = parse_layout(node.attrs.text("dst_layout"), node.attrs.text("src_layout"));
    return {to.stored_indices(element.at), element.value};
  }
  std::vector<Tensor> operands;
  for (const ValueId value : node.inputs) {
    const auto same_everywhere = [&](const Indices&) { return elements.at(value).value; };
    operands.push_back(is_carried(value) ? te::compute(graph()[value].shape, same_everywhere)
                                         : tensor(value));
  }
  return {element.at, inlined(define(node, operands)[0](element.at))};
}

Element Draft::forward(ValueId from, Element element, ValueId to) {
  // A variable stands for the element, so that inlining leaves the stages that it reads alone.
  const Expr start = variable("element", element.value.dtype());
  std::map<ValueId, Element> elements{{from, {element.at, start}}};
  for (const NodeId id : group_.nodes) {
    if (elements.contains(to)) break;
    const Node& node = graph().nodes()[id];
    if (std::ranges::any_of(node.inputs, [&](ValueId value) { return elements.contains(value); })) {
      elements[node.outputs[0]] = apply(node, elements);
    }
  }
  return {elements.at(to).at, substitute(elements.at(to).value, {{start, element.value}})};
}

Tensor Draft::output(ValueId value, Indices axes, const Element& element, const Expr& where) const {
  const Tensor stage =
      te::define({.axes = axes, .value = element.value, .where = simplify(where)}, "output");
  return with_address(stage, std::move(axes), offset(value, element.at));
}

Tensor Draft::with_epilogue(const Indices& axes, Element element, const Expr& where) {
  const ValueId from = anchor(anchor_count() - 1).outputs[0];
  const ValueId to = last().outputs[0];
  element.value = cast(graph()[from].dtype, element.value);
  return output(to, axes, forward(from, std::move(element), to), where);
}

Schedule Draft::begin(const std::vector<Tensor>& outputs) {
  std::set<std::uint64_t> needed;
  for (const Tensor& stage : te::stages_of(outputs)) {
    for (const Tensor& read : te::producers(*stage->definition)) needed.insert(read->id);
  }
  std::erase_if(inputs_, [&](const Input& input) { return !needed.contains(input.tensor->id); });
  std::vector<Tensor> tensors;
  for (const Input& input : inputs_) tensors.push_back(input.tensor);
  return {tensors, outputs};
}

ScheduledKernel Draft::finish(Schedule schedule, std::string implementation,
                              const Expr& flops) const {
  std::vector<KernelInput> operands;
  for (const Input& input : inputs_) operands.push_back(input.operand);
  return {std::move(schedule), std::move(operands), std::move(implementation), simplify(flops)};
}

}  // namespace tw
