#include "expressions.h"

#include "arrays.h"
#include "ir/expr.h"
#include "ir/simplify.h"
#include "support/text.h"
#include "tilewright/error.h"
#include "values.h"

namespace tw::python {
namespace {

using Binary = Expr (*)(Expr, Expr);

Expr integer_literal(nb::handle number) {
  const nb::object value = nb::steal(PyNumber_Index(number.ptr()));
  if (!value.is_valid()) throw nb::python_error();
  if (std::int64_t small = 0; nb::try_cast(value, small)) return small;
  if (std::uint64_t bits = 0; nb::try_cast(value, bits)) return integer(DType::UInt64, bits);
  return nb::cast<double>(nb::float_(value));
}

Expr true_divide(Expr a, Expr b) {
  Expr quotient = std::move(a) / std::move(b);
  if (is_float(quotient.dtype())) return quotient;
  throw InvalidModel("`/` divides floats; for integers use `//`, or cast them first");
}

Expr floor_divide(Expr a, Expr b) { return floor(std::move(a) / std::move(b)); }

Expr power(Expr base, Expr exponent) {
  const auto count = as_integer(exponent);
  if (is_float(base.dtype()) || !count || count < 0) return pow(base, exponent);
  Expr result = integer(base.dtype(), 1);
  for (std::int64_t rest = *count; rest > 0; rest /= 2) {
    if (rest % 2 != 0) result = result * base;
    base = base * base;
  }
  return result;
}

bool truth(const Expr& expr) {
  if (const auto number = as_number(expr)) return *number != 0;
  if (expr.dtype() == DType::Bool && (can_prove(expr) || can_prove(!expr))) return can_prove(expr);
  throw InvalidModel("the truth of " + to_string(expr) +
                     " is known only when the kernel runs; use te.select for `if`, and &, | and ~ "
                     "for `and`, `or` and `not`");
}

void bind_operators(nb::class_<Expr>& expr) {
  const auto bind = [&](const std::string& name, Binary operation, bool is_reflected) {
    const auto method = [=](const Expr& self, nb::handle other) -> nb::object {
      const Expr operand = try_expr(other);
      if (!operand.defined()) return nb::not_implemented();
      return nb::cast(is_reflected ? operation(operand, self) : operation(self, operand));
    };
    expr.def(((is_reflected ? "__r" : "__") + name + "__").c_str(), method, nb::arg().none());
  };
  using Table = std::initializer_list<std::pair<const char*, Binary>>;
  // clang-format off
  for (const auto& [name, operation] : Table{
           {"add", tw::operator+}, {"sub", tw::operator-}, {"mul", tw::operator*},
           {"truediv", true_divide}, {"floordiv", floor_divide}, {"mod", tw::operator%},
           {"pow", power}, {"and", tw::operator&}, {"or", tw::operator|}, {"xor", tw::operator^},
           {"lshift", tw::operator<<}, {"rshift", tw::operator>>}}) {
    for (const bool is_reflected : {false, true}) bind(name, operation, is_reflected);
  }
  for (const auto& [name, operation] : Table{
           {"eq", tw::operator==}, {"ne", tw::operator!=}, {"lt", tw::operator<},
           {"le", tw::operator<=}, {"gt", tw::operator>}, {"ge", tw::operator>=}}) {
    bind(name, operation, false);
  }
  // clang-format on
  expr.def("__neg__", [](const Expr& self) { return -self; })
      .def("__pos__", [](const Expr& self) { return self; })
      .def("__invert__", [](const Expr& self) { return ~self; })
      .def("__abs__", [](const Expr& self) { return abs(self); });
}

nb::str show_tensor(const Tensor& tensor) {
  return to_python("Tensor(" + quote(tensor.name()) + ", " +
                   std::string(dtype_name(tensor.dtype())) + to_string(tensor.shape()) + ")");
}

}  // namespace

Expr try_expr(nb::handle value) {
  if (nb::isinstance<Expr>(value)) return nb::cast<Expr>(value);
  const auto is_numpy = [&](const char* type) {
    return nb::isinstance(value, nb::module_::import_("numpy").attr(type));
  };
  if (nb::isinstance<nb::bool_>(value) || is_numpy("bool_"))
    return PyObject_IsTrue(value.ptr()) == 1;
  if (PyLong_Check(value.ptr()) || is_numpy("integer")) return integer_literal(value);
  if (PyFloat_Check(value.ptr()) || is_numpy("floating")) return PyFloat_AsDouble(value.ptr());
  return {};
}

Expr to_expr(nb::handle value, std::string_view what) {
  Expr expr = try_expr(value);
  if (!expr.defined()) reject_type(value, what, "a number or an expression");
  return expr;
}

std::vector<nb::object> to_items(nb::handle items) {
  if (!nb::isinstance<nb::list>(items) && !nb::isinstance<nb::tuple>(items))
    return {nb::borrow(items)};
  std::vector<nb::object> result;
  for (const nb::handle item : items) result.push_back(nb::borrow(item));
  return result;
}

std::vector<Expr> to_exprs(nb::handle values, std::string_view what) {
  std::vector<Expr> exprs;
  for (const nb::object& item : to_items(values)) exprs.push_back(to_expr(item, what));
  return exprs;
}

Tensor to_tensor(nb::handle tensor, std::string_view what) {
  if (nb::isinstance<Expr>(tensor)) {  // A `te.scalar` stands for its input.
    const auto scalar = nb::cast<Expr>(tensor);
    if (scalar->kind == Kind::Load && scalar->args.empty()) return scalar->tensor;
  }
  if (!nb::isinstance<Tensor>(tensor)) reject_type(tensor, what, "a te.Tensor");
  return nb::cast<Tensor>(tensor);
}

std::vector<Tensor> to_tensors(nb::handle tensors, std::string_view what) {
  std::vector<Tensor> result;
  for (const nb::object& item : to_items(tensors)) result.push_back(to_tensor(item, what));
  return result;
}

DType to_dtype(nb::handle type) {
  if (nb::isinstance<nb::str>(type)) return parse_dtype(to_text(type, "`dtype`"));
  const nb::object make = nb::module_::import_("numpy").attr("dtype");
  const nb::object dtype = nb::steal(PyObject_CallOneArg(make.ptr(), type.ptr()));
  if (!dtype.is_valid() || type.is_none())
    reject_type(type, "`dtype`", "an element type or its name");
  return parse_dtype(to_text(dtype.attr("name"), "`dtype`"));
}

nb::tuple to_tuple(const std::vector<Expr>& exprs) {
  nb::list items;
  for (const Expr& expr : exprs) {
    if (expr->kind != Kind::Const) {
      items.append(Expr(expr));
    } else {
      items.append(is_float(expr.dtype()) ? nb::cast(expr->value.real)
                                          : nb::cast(expr->value.integer));
    }
  }
  return nb::tuple(items);
}

void bind_expressions(nb::module_& module) {
  nb::class_<Expr> expr(module, "Expr", "A scalar that is computed when a kernel runs.");
  bind_operators(expr);
  expr.def_prop_ro("dtype", [](const Expr& self) { return to_numpy(self.dtype()); })
      .def(
          "astype", [](const Expr& self, nb::handle type) { return cast(to_dtype(type), self); },
          nb::arg("dtype").none())
      .def("__bool__", truth)
      .def("__hash__", [](const Expr& self) { return self->hash.low >> 1; })
      .def("__repr__", [](const Expr& self) { return to_python(to_string(self)); });
  // Has numpy's scalars leave their operators to ours.
  expr.attr("__array_ufunc__") = nb::none();

  nb::class_<Tensor> tensor(module, "Tensor", "An input, or the result of a tensor expression.");
  tensor.def_prop_ro("name", [](const Tensor& self) { return to_python(self.name()); })
      .def_prop_ro("dtype", [](const Tensor& self) { return to_numpy(self.dtype()); })
      .def_prop_ro("shape", [](const Tensor& self) { return to_tuple(self.shape()); })
      .def_prop_ro("ndim", &Tensor::rank)
      .def(
          "__getitem__",
          [](const Tensor& self, nb::handle at) { return self(to_exprs(at, "an index")); },
          nb::arg().none())
      .def(
          "__eq__",
          [](const Tensor& self, nb::handle other) {
            return nb::isinstance<Tensor>(other) && same(self, nb::cast<Tensor>(other));
          },
          nb::arg().none())
      .def("__hash__", [](const Tensor& self) { return self->id; })
      .def("__repr__", show_tensor);
  // Python would otherwise iterate by indexing, without end.
  tensor.attr("__iter__") = nb::none();
}

}  // namespace tw::python
