#include "graph/op.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/simplify.h"
#include "support/suggest.h"
#include "tilewright/error.h"

namespace tw {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<Attr>> kind_names = {
    "an integer",         "a number",          "a string",       "an element type",
    "a list of integers", "a list of numbers", "a list of sizes"};

/// Lets integers stand where numbers or sizes are expected.
Attr convert(Attr value, const Attr& model) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    if (std::holds_alternative<double>(model)) return static_cast<double>(*integer);
  } else if (const auto* integers = std::get_if<Ints>(&value)) {
    if (std::holds_alternative<Reals>(model)) return Reals(integers->begin(), integers->end());
    if (std::holds_alternative<Exprs>(model)) return to_shape(*integers);
  } else if (const auto* exprs = std::get_if<Exprs>(&value)) {
    return simplify(*exprs);
  }
  return value;
}

}  // namespace

std::string to_string(const Requirement& requirement) {
  std::string text = requirement.message;
  std::size_t position = 0;
  for (const Expr& value : requirement.values) {
    position = text.find("{}", position);
    if (position == std::string::npos) break;
    const std::string formula = to_string(simplify(value));
    text.replace(position, 2, formula);
    position += formula.size();
  }
  return text;
}

bool is_open(const Requirement& requirement) {
  if (can_prove(requirement.condition)) return false;
  if (can_prove(!requirement.condition)) throw InvalidModel(to_string(requirement));
  return true;
}

void OpCall::require(const Expr& condition, std::string message, Exprs values) {
  Requirement requirement{condition, std::move(message), std::move(values)};
  if (is_open(requirement)) requirements.push_back(std::move(requirement));
}

void OpCall::expect_inputs(int count) const {
  if (std::ssize(inputs) != count) {
    throw InvalidModel(fmt::format("expected {} inputs, not {}", count, inputs.size()));
  }
}

Attrs complete_attrs(const Op& op, Attrs given) {
  for (auto& [name, value] : given) {
    const auto spec = std::ranges::find(op.attrs, name, &AttrSpec::name);
    if (spec == op.attrs.end() && op.takes_any_attrs) continue;
    if (spec == op.attrs.end()) {
      std::vector<std::string> known(op.attrs.size());
      std::ranges::transform(op.attrs, known.begin(), &AttrSpec::name);
      throw InvalidModel(
          fmt::format("{} has no attribute \"{}\"{}", op.name, name, did_you_mean(name, known)));
    }
    value = convert(std::move(value), spec->fallback);
    if (value.index() != spec->fallback.index()) {
      throw InvalidModel(fmt::format("the attribute \"{}\" of {} must be {}", name, op.name,
                                     kind_names[spec->fallback.index()]));
    }
  }
  for (const AttrSpec& spec : op.attrs) given.try_emplace(spec.name, spec.fallback);
  return given;
}

}  // namespace tw
