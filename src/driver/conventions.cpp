#include "driver/conventions.h"

#include <algorithm>
#include <numeric>

#include "ir/simplify.h"
#include "ops/composer.h"
#include "ops/family.h"

namespace tw {
namespace {

/// Lets a name stand for an element type, and a number for a list of one.
Attr as_written(Attr value, const Attr& model) {
  const bool is_list = std::holds_alternative<Ints>(model) ||
                       std::holds_alternative<Reals>(model) || std::holds_alternative<Exprs>(model);
  if (const auto* name = std::get_if<std::string>(&value)) {
    return std::holds_alternative<DType>(model) ? Attr(parse_dtype(*name)) : value;
  }
  if (is_list && std::holds_alternative<std::int64_t>(value))
    return Ints{std::get<std::int64_t>(value)};
  if (is_list && std::holds_alternative<double>(value)) value = Reals{std::get<double>(value)};
  if (std::holds_alternative<Reals>(value) && std::holds_alternative<Exprs>(model)) {
    Exprs numbers;
    for (const double real : std::get<Reals>(value))
      numbers.push_back(constant(DType::Float64, real));
    return numbers;
  }
  return value;
}

void count_axes_from_start(Attr& value, int rank) {
  if (auto* axis = std::get_if<std::int64_t>(&value)) *axis = resolve_axis(*axis, rank);
  if (auto* axes = std::get_if<Ints>(&value)) {
    for (std::int64_t& axis : *axes) axis = resolve_axis(axis, rank);
  }
}

/// Those defaults that depend on the rank.
void add_defaults(const Op& op, int rank, Attrs& attrs) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (op.name == "reduce") attrs.try_emplace("axes", axes);
  if (op.name == "transpose") attrs.try_emplace("perm", Ints(axes.rbegin(), axes.rend()));
  for (const AttrSpec& spec : op.attrs) {
    if (spec.role == AxisRole::Axis) attrs.try_emplace(spec.name, spec.fallback);
  }
}

/// One number serves every spatial axis of a convolution.
void spread_numbers(const Op& op, Attrs& attrs) {
  const auto layout = std::ranges::find(op.attrs, "kernel_layout", &AttrSpec::name);
  if (layout == op.attrs.end()) return;
  const std::size_t spatial = std::get<std::string>(layout->fallback).size() - 2;
  for (const char* name : {"strides", "dilations", "pads_before", "pads_after"}) {
    const auto given = attrs.find(name);
    if (given == attrs.end() || !std::holds_alternative<std::int64_t>(given->second)) continue;
    given->second = Ints(spatial, std::get<std::int64_t>(given->second));
  }
}

/// A size of -1 takes what the others leave.
Shape with_open_size(Shape sizes, const Shape& source) {
  const auto open = std::ranges::find_if(sizes, [](const Expr& e) { return is_constant(e, -1); });
  if (open == sizes.end()) return sizes;
  *open = 1;
  *open = simplify(product(source) / product(sizes));
  return sizes;
}

}  // namespace

Attrs spelled_out(const Op& op, const Shape& shape, Attrs attrs) {
  const int rank = static_cast<int>(shape.size());
  add_defaults(op, rank, attrs);
  spread_numbers(op, attrs);
  for (const AttrSpec& spec : op.attrs) {
    const auto given = attrs.find(spec.name);
    if (given == attrs.end()) continue;
    given->second = as_written(given->second, spec.fallback);
    if (spec.role == AxisRole::Axis || spec.name == "axis" || spec.name == "perm")
      count_axes_from_start(given->second, rank);
  }
  if (op.name == "reshape") {
    attrs["shape"] = with_open_size(complete_attrs(op, attrs).exprs("shape"), shape);
  }
  return attrs;
}

}  // namespace tw
