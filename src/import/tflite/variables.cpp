#include "import/tflite/variables.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/fold.h"
#include "support/text.h"
#include "te/definition.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

/// The interpreter is slow, and real files give initial values as constants.
constexpr std::int64_t max_evaluated_elements = 1 << 22;

/// The outputs of a graph without inputs, which may fill and move tensors but no more.
std::vector<Array> evaluate(const Graph& graph) {
  std::map<ValueId, Array> values;
  const auto value = [&](ValueId id) {
    return graph[id].constant ? *graph[id].constant : values.at(id);
  };
  std::int64_t elements = 0;
  for (const Node& node : graph.nodes()) {
    const bool is_plain = node.pattern < Pattern::Complex && !has_symbols(node.attrs);
    if (is_plain) elements += as_integer(product(graph[node.outputs[0]].shape)).value_or(max_size);
    if (!is_plain || elements > max_evaluated_elements) {
      throw Unsupported("the initial values of variables must be constants, or simple to compute");
    }
    std::vector<Tensor> operands;
    std::vector<Array> arrays;
    for (const ValueId input : node.inputs) {
      operands.push_back(te::placeholder(graph[input].shape, graph[input].dtype));
      arrays.push_back(value(input));
    }
    values[node.outputs[0]] = te::evaluate(define(node, operands), operands, arrays)[0];
  }
  std::vector<Array> outputs;
  for (const GraphOutput& output : graph.outputs()) outputs.push_back(value(output.value));
  return outputs;
}

}  // namespace

std::int64_t initial_level(const TensorDef& tensor) {
  const bool has_zero_point = tensor.dtype() == DType::Int8 && tensor.is_quantized();
  return has_zero_point ? tensor.quantization.zero_point() : 0;
}

void Variables::Variable::declare(DType type, Ints sizes) {
  if (std::ranges::any_of(sizes, [](std::int64_t size) { return size < 0; })) {
    throw InvalidModel(
        fmt::format("the variable {} has the shape {}", quote(name), shape_text(sizes)));
  }
  dtype = type;
  shape = std::move(sizes);
  varies.assign(shape.size(), false);
}

/// Makes room for the shape that a run ends with. Returns whether that changed anything.
bool Variables::Variable::adapt_to(const Shape& last) {
  bool changed = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<std::int64_t> size = as_integer(last[axis]);
    if (varies[axis] || size == shape[axis]) continue;
    changed = true;
    // A file declares a variable tensor for one batch, and the user may have pinned another.
    if (size && is_tensor && !initial && !is_state) {
      shape[axis] = *size;
    } else {
      varies[axis] = true;
    }
  }
  return changed;
}

Variables::Id Variables::of_tensor(const TensorDef& tensor) {
  const auto [entry, is_new] = tensors_.try_emplace(&tensor, std::ssize(variables_));
  if (is_new) {
    variables_.push_back({.name = tensor.name, .is_tensor = true, .initial = tensor.data});
    variables_.back().fill = initial_level(tensor);
    variables_.back().declare(tensor.dtype(), tensor.shape);
  }
  return entry->second;
}

Variables::Id Variables::of_resource(std::string_view container, std::string_view name) {
  const auto [entry, is_new] =
      resources_.try_emplace({std::string(container), std::string(name)}, std::ssize(variables_));
  if (is_new) variables_.push_back({.name = name.empty() ? "variable" : std::string(name)});
  return entry->second;
}

Variables::Variable& Variables::at(Id id) {
  if (id < 0 || id >= std::ssize(variables_)) throw InvalidModel("the handle is of no variable");
  return variables_[id];
}

void Variables::begin(Composer& composer, std::set<std::string> taken) {
  composer_ = &composer;
  inputs_.clear();
  assigned_.clear();
  state_.clear();
  open_.clear();
  has_news_ = false;
  const auto claim = [&](std::string name) {
    while (!taken.insert(name).second) name += '_';
    return name;
  };
  for (Id id = 0; id < std::ssize(variables_); ++id) {
    const Variable& variable = variables_[id];
    if (!variable.is_state) continue;
    StateTensor state{claim(variable.name), claim(variable.name + ":next"), variable.initial};
    Shape shape = to_shape(variable.shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (variable.varies[axis])
        shape[axis] = size_variable(fmt::format("{}_dim{}", state.input, axis));
    }
    if (!state.initial && variable.fill != 0)
      state.initial = composer.scalar(*variable.dtype, variable.fill).value().constant;
    inputs_[id] = composer.input(state.input, {*variable.dtype, shape});
    state_[id] = std::move(state);
  }
}

Term Variables::read(Id id, const TensorDef& declared) {
  if (Variable& variable = at(id); !variable.dtype) {
    variable.fill = initial_level(declared);
    variable.declare(declared.dtype(), declared.shape);
  }
  return read(id);
}

Term Variables::read(Id id) {
  if (assigned_.contains(id)) return assigned_[id];
  Variable& variable = at(id);
  variable.is_read = true;
  if (variable.is_state) return inputs_.at(id);
  if (variable.initial) return composer_->constant(*variable.initial);
  return full(*composer_, *variable.dtype, to_shape(variable.shape), variable.fill);
}

void Variables::write(Id id, const Term& value) {
  Variable& variable = at(id);
  if (!variable.dtype) {
    Ints shape;
    for (const Expr& size : value.shape()) shape.push_back(as_integer(size).value_or(0));
    variable.declare(value.dtype(), shape);
  }
  if (value.dtype() != variable.dtype || value.rank() != std::ssize(variable.shape)) {
    throw Unsupported(fmt::format("the variable {} changes from {} to {}", quote(variable.name),
                                  to_string(TensorType{*variable.dtype, to_shape(variable.shape)}),
                                  to_string(value.value())));
  }
  variable.is_written = true;
  assigned_[id] = value;
  for (const OperatorDef* op : open_) has_news_ |= assigned_by_[op].insert(id).second;
}

bool Variables::any_written() const { return !assigned_.empty(); }

bool Variables::learn(bool failed) {
  for (Id id = 0; id < std::ssize(variables_); ++id) {
    Variable& variable = variables_[id];
    if (!variable.is_read || !(variable.is_written || failed)) continue;
    // After a failure, the term may belong to an inner graph that is gone.
    if (!failed && assigned_.contains(id)) has_news_ |= variable.adapt_to(assigned_[id].shape());
    has_news_ |= !std::exchange(variable.is_state, true);
  }
  return has_news_;
}

Graph Variables::finish(std::vector<std::pair<std::string, Term>> outputs) const {
  for (const auto& [id, state] : state_) {
    outputs.emplace_back(state.output, (assigned_.contains(id) ? assigned_ : inputs_).at(id));
  }
  Graph graph = composer_->finish(outputs);
  for (const auto& [id, state] : state_) graph.add_state(state);
  return graph;
}

void Variables::finish_initializer() {
  std::vector<std::pair<std::string, Term>> outputs;
  for (const auto& [id, term] : assigned_) outputs.emplace_back(variables_[id].name, term);
  const std::vector<Array> values = evaluate(composer_->finish(outputs));
  auto value = values.begin();
  for (const auto& [id, term] : assigned_) {
    variables_[id].declare(value->dtype(), value->shape());
    variables_[id].initial = *value++;
  }
  for (Variable& variable : variables_) variable.is_read = variable.is_written = false;
}

Variables::Crossing::Crossing(Variables& variables, const OperatorDef& op)
    : variables_(variables),
      op_(op),
      ids_(variables.assigned_by_[&op].begin(), variables.assigned_by_[&op].end()) {}

Terms Variables::Crossing::with_values(Terms operands) const {
  for (const Id id : ids_) operands.push_back(variables_.read(id));
  return operands;
}

Terms Variables::Crossing::without_values(Terms terms) const {
  const std::size_t count = terms.size() - ids_.size();
  for (std::size_t i = 0; i < ids_.size(); ++i) variables_.write(ids_[i], terms[count + i]);
  terms.resize(count);
  return terms;
}

Terms Variables::Crossing::convert(const Terms& terms,
                                   const std::function<Terms(const Terms&)>& body) const {
  std::map<Id, Term> outside = variables_.assigned_;
  variables_.open_.push_back(&op_);
  Terms results = with_values(body(without_values(terms)));
  variables_.open_.pop_back();
  variables_.assigned_ = std::move(outside);
  return results;
}

}  // namespace tw::tflite
