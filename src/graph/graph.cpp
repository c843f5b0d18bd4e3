#include "graph/graph.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/fold.h"
#include "graph/pattern.h"
#include "graph/structure.h"
#include "ir/simplify.h"
#include "support/check.h"
#include "support/interrupt.h"
#include "tilewright/te.h"

namespace tw {
namespace {

void check_limits(const TensorType& type) {
  if (type.rank() > max_rank) {
    throw Unsupported(fmt::format("a tensor has {} axes; the limit is {}", type.rank(), max_rank));
  }
  double elements = 1;
  for (const Expr& size : type.shape) {
    const std::int64_t value = as_integer(size).value_or(1);
    if (value < 0) throw InvalidModel("a tensor has the impossible shape " + to_string(type.shape));
    elements *= static_cast<double>(std::max<std::int64_t>(value, 1));
  }
  if (elements > static_cast<double>(max_size)) {
    throw InvalidModel(fmt::format("a tensor of {} is too large to allocate", to_string(type)));
  }
}

}  // namespace

ValueId Graph::add_input(std::string name, TensorType type) {
  type.shape = simplify(type.shape);
  check_limits(type);
  values_.push_back({std::move(type), std::move(name)});
  inputs_.push_back(value_count() - 1);
  return inputs_.back();
}

ValueId Graph::add_constant(Array array, std::string name) {
  Value value{{array.dtype(), to_shape(array.shape())}, std::move(name)};
  check_limits(value);
  value.constant = std::move(array);
  values_.push_back(std::move(value));
  return value_count() - 1;
}

void Graph::add_output(std::string name, ValueId value) {
  outputs_.push_back({std::move(name), value});
}

std::vector<ValueId> Graph::add(const OpRef& op, std::vector<ValueId> inputs, Attrs attrs,
                                std::vector<std::string> sources) {
  ensure(op->define != nullptr, "a structural operator has no type rule");
  Node node{.op = op,
            .attrs = complete_attrs(*op, std::move(attrs)),
            .inputs = std::move(inputs),
            .sources = std::move(sources)};
  OpCall call{{}, node.attrs, {}};
  for (const ValueId input : node.inputs) {
    call.inputs.push_back(te::placeholder(values_[input].shape, values_[input].dtype));
  }
  const std::vector<Tensor> operands = call.inputs;
  const std::vector<Tensor> results = op->define(call);

  std::vector<TensorType> types;
  for (const Tensor& result : results) {
    types.push_back({result.dtype(), simplify(result.shape())});
    check_limits(types.back());
  }

  // An implied cast may never have to round.
  const bool is_implied = node.is("cast") && node.attrs.contains("implied");
  const bool folds = !is_implied && !widens_weights(*this, node, types);
  const auto arrays = folds ? fold_constants(*this, node, operands, results) : std::nullopt;
  const auto formulas = !folds || arrays || results.size() != 1
                            ? std::nullopt
                            : fold_formulas(*this, node, operands, results[0], call.requirements);
  for (Requirement& requirement : call.requirements) require(std::move(requirement), node.sources);

  if (formulas) return {add_sizes(*this, types[0], *formulas, node.sources)};
  if (arrays) {
    std::vector<ValueId> constants;
    for (const Array& array : *arrays) constants.push_back(add_constant(array));
    return constants;
  }
  node.pattern = classify(operands, results);
  return append(std::move(node), types);
}

std::vector<ValueId> Graph::append(Node node, std::span<const TensorType> types) {
  check_interrupt();  // Every importer and every pass comes through here.
  const auto id = static_cast<NodeId>(nodes_.size());
  for (const ValueId input : node.inputs) values_[input].users.push_back(id);
  node.outputs.clear();
  for (const TensorType& type : types) {
    node.outputs.push_back(value_count());
    values_.push_back({type, {}, id});
  }
  nodes_.push_back(std::move(node));
  return nodes_.back().outputs;
}

void Graph::require(Requirement requirement, std::vector<std::string> sources) {
  if (!is_open(requirement)) return;
  requirement.condition = simplify(requirement.condition);
  if (checked_.insert(requirement.condition).second) {
    add_check(*this, std::move(requirement), std::move(sources));
  }
}

void Graph::set_name(ValueId value, std::string name) {
  Value& named = values_[value];
  (named.name.empty() ? named.name : named.aliases.emplace_back()) = std::move(name);
}

const Node* Graph::producer(ValueId value) const {
  const NodeId node = values_[value].producer;
  return node == no_node ? nullptr : &nodes_[node];
}

bool Graph::is_output(ValueId value) const {
  return std::ranges::find(outputs_, value, &GraphOutput::value) != outputs_.end();
}

std::vector<Tensor> define(const Node& node, std::vector<Tensor> inputs) {
  OpCall call{std::move(inputs), node.attrs, {}};
  return node.op->define(call);
}

}  // namespace tw
