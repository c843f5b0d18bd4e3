#include "attributes.h"

#include <algorithm>

#include "expressions.h"
#include "ir/expr.h"
#include "support/text.h"
#include "values.h"

namespace tw::python {
namespace {

Attr to_list_attr(const Exprs& items) {
  if (auto integers = as_integers(items)) return *integers;
  const auto is_formula = [](const Expr& e) {
    return e->kind != Kind::Const || (is_float(e.dtype()) && !e->literal);
  };
  if (std::ranges::any_of(items, is_formula)) return items;
  Reals reals;
  for (const Expr& item : items) reals.push_back(*as_number(item));
  return reals;
}

Attr to_attr(nb::handle value, const std::string& what) {
  if (nb::isinstance<nb::str>(value)) return to_text(value, what);
  if (const Expr one = try_expr(value); one.defined()) {
    if (const auto integer = as_integer(one)) return *integer;
    return as_number(one) ? Attr(*as_number(one)) : Attr(Exprs{one});
  }
  if (value.is_type() || nb::isinstance(value, nb::module_::import_("numpy").attr("dtype"))) {
    return to_dtype(value);
  }
  const nb::object items =
      nb::hasattr(value, "tolist") ? value.attr("tolist")() : nb::borrow(value);
  return to_list_attr(to_exprs(items, what));
}

struct ToPython {
  nb::object operator()(const std::string& text) const { return to_python(text); }
  nb::object operator()(DType type) const { return to_python(dtype_name(type)); }
  nb::object operator()(const Exprs& exprs) const { return nb::list(to_tuple(exprs)); }
  nb::object operator()(std::int64_t number) const { return nb::cast(number); }
  nb::object operator()(double number) const { return nb::cast(number); }
  template <class Number>
  nb::object operator()(const std::vector<Number>& numbers) const {
    nb::list list;
    for (const Number number : numbers) list.append(number);
    return list;
  }
};

}  // namespace

Attrs to_attrs(nb::handle mapping) {
  Attrs attrs;
  for_each_item(mapping, "the attributes", [&](const std::string& name, nb::handle value) {
    if (!value.is_none()) attrs[name] = to_attr(value, "the attribute " + quote(name));
  });
  return attrs;
}

nb::dict to_dict(const Attrs& attrs) {
  nb::dict dict;
  for (const auto& [name, attr] : attrs) dict[to_python(name)] = std::visit(ToPython{}, attr);
  return dict;
}

nb::object call_with(nb::handle function, const std::vector<Tensor>& inputs, const Attrs& attrs) {
  nb::list tensors;
  for (const Tensor& input : inputs)
    tensors.append(input.defined() ? nb::cast(Tensor(input)) : nb::none());
  return function(*tensors, **to_dict(attrs));
}

}  // namespace tw::python
