#include "import/onnx/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/scalar.h"
#include "support/text.h"

namespace tw::onnx {

using Type = AttributeProto::Type;

Call::Call(Composer& builder, int version, const NodeProto& node, Terms inputs,
           Attributes attributes)
    : composer(builder),
      opset(version),
      node_(node),
      inputs_(std::move(inputs)),
      inputs_read_(inputs_.size()),
      attributes_(std::move(attributes)),
      unread_(attributes_) {}

Term Call::optional_input(int position) {
  if (position >= std::ssize(inputs_)) return {};
  inputs_read_[position] = true;
  Term& term = inputs_[position];
  if (widens_ && term.defined() && is_half(term.dtype())) term = cast(DType::Float32, term);
  return term;
}

Term Call::input(int position) {
  const Term term = optional_input(position);
  if (!term.defined()) throw InvalidModel(fmt::format("input {} is missing", position));
  return term;
}

Terms Call::inputs(int first) {
  Terms terms;
  for (int i = first; i < std::ssize(inputs_); ++i) terms.push_back(input(i));
  return terms;
}

void Call::widen_inputs() { widens_ = true; }

bool Call::wants_output(int position) const {
  return position < output_count() && !node_.outputs[position].empty();
}

const AttributeProto* Call::find(std::string_view name, Type type, bool required) {
  static constexpr std::array<std::string_view, 9> type_names = {
      "",        "a number",          "an integer",         "a string",         "a tensor",
      "a graph", "a list of numbers", "a list of integers", "a list of strings"};
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) {
    if (required) throw InvalidModel(fmt::format("the attribute \"{}\" is missing", name));
    return nullptr;
  }
  if (found->second->type != type) {
    throw InvalidModel(
        fmt::format("the attribute \"{}\" must be {}", name, type_names[static_cast<int>(type)]));
  }
  unread_.erase(name);
  return found->second;
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> fallback) {
  const AttributeProto* attribute = find(name, Type::Integer, !fallback);
  return attribute != nullptr ? attribute->integer : *fallback;
}

bool Call::flag(std::string_view name, bool fallback) { return integer(name, fallback) != 0; }

std::int64_t Call::positive(std::string_view name, std::optional<std::int64_t> fallback) {
  const std::int64_t value = integer(name, fallback);
  if (value >= 1 && value <= 1 << 30) return value;
  throw InvalidModel(fmt::format("\"{}\" is {}, which is not in [1, 2^30]", name, value));
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  const AttributeProto* attribute = find(name, Type::Real, !fallback);
  return attribute != nullptr ? attribute->real : static_cast<float>(*fallback);
}

std::string Call::text(std::string_view name, std::optional<std::string_view> fallback) {
  const AttributeProto* attribute = find(name, Type::Text, !fallback);
  return std::string(attribute != nullptr ? attribute->text : *fallback);
}

Ints Call::integers(std::string_view name) {
  const AttributeProto* attribute = find(name, Type::Integers, false);
  return attribute != nullptr ? attribute->integers : Ints();
}

Reals Call::reals(std::string_view name) {
  const AttributeProto* attribute = find(name, Type::Reals, false);
  return attribute != nullptr ? attribute->reals : Reals();
}

Names Call::texts(std::string_view name) {
  const AttributeProto* attribute = find(name, Type::Texts, false);
  return attribute != nullptr ? attribute->texts : Names();
}

Array Call::tensor(std::string_view name) {
  return find(name, Type::Tensor, true)->tensor->elements();
}

const GraphProto& Call::graph(std::string_view name) {
  return *find(name, Type::Graph, true)->graph;
}

std::string Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  std::string chosen = text(name, *choices.begin());
  if (std::ranges::find(choices, chosen) != choices.end()) return chosen;
  throw InvalidModel(fmt::format("\"{}\" is {} but must be one of {}", name, quote(chosen),
                                 fmt::join(choices, ", ")));
}

DType Call::dtype(std::string_view name, DType fallback) {
  const std::int64_t code = integer(name, 0);
  return code == 0 ? fallback : element_type(code);
}

Term Call::list(std::string_view name, int position, int since) {
  if (opset >= since) return optional_input(position);
  if (!has(name)) return {};
  const Ints values = integers(name);
  return composer.vector(to_shape(values));
}

Term Call::matrix(int position, std::string_view transposes) {
  const Term x = ranked(input(position), 2, "each matrix");
  return flag(transposes) ? transpose(x, {1, 0}) : x;
}

Ints Call::fixed_integers(const Term& term, std::string_view what) const {
  if (!is_integer(term.dtype())) throw InvalidModel(fmt::format("{} must be integers", what));
  if (is_constant(product(term.shape()), 0)) return {};
  const std::optional<Array>& array = term.value().constant;
  if (!array) composer.refuse_unknown(what, term);
  Ints values;
  for (std::int64_t i = 0; i < array->size(); ++i) {
    values.push_back(read_scalar(array->dtype(), array->data(), i).integer);
  }
  return values;
}

Term Call::one(const Term& term) const {
  const Expr count = product(term.shape());
  composer.require(count == 1, "expected one element, not {}", {count});
  return reshape(term, {});
}

Expr Call::read_one(const Term& term) const { return composer.read(one(term))[0]; }

Attrs Call::all_attributes() {
  Attrs attrs;
  for (const auto& [key, attribute] : attributes_) {
    const std::string name(key);
    switch (attribute->type) {
      case Type::Real: attrs[name] = real(name); break;
      case Type::Integer: attrs[name] = integer(name); break;
      case Type::Text: attrs[name] = text(name); break;
      case Type::Reals: attrs[name] = reals(name); break;
      case Type::Integers: attrs[name] = integers(name); break;
      default: break;
    }
  }
  return attrs;
}

void Call::expect_all_read() const {
  if (!unread_.empty()) {
    throw Unsupported(
        fmt::format("the attribute {} is not supported", quote(unread_.begin()->first)));
  }
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].defined() && !inputs_read_[i]) {
      throw InvalidModel(fmt::format("the operator has no input {} in this opset", i));
    }
  }
}

}  // namespace tw::onnx
