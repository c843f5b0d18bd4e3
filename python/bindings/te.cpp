// What tilewright/te.py is made of.
#include "tilewright/te.h"

#include "arrays.h"
#include "expressions.h"
#include "ir/simplify.h"
#include "support/check.h"
#include "support/text.h"
#include "te/definition.h"
#include "te/tuple_reductions.h"
#include "tilewright/builder.h"
#include "tilewright/error.h"
#include "values.h"

namespace tw::python {
namespace {

/// An index that is `counter` plus a start.
struct ReduceAxis : Expr {
  Expr counter;
};

/// An argument that is converted as the call is made, with our errors.
using Any = nb::object;

Expr operand(nb::handle value) { return to_expr(value, "an operand"); }
std::string name_of(nb::handle name) { return to_text(name, "`name`"); }

Shape to_sizes(nb::handle shape) {
  Shape sizes = simplify(to_exprs(shape, "a size"));
  for (const Expr& size : sizes) {
    if (is_integer(size.dtype()) && as_integer(size).value_or(0) >= 0) continue;
    throw InvalidModel("the shape " + to_string(sizes) +
                       " has a size that is negative or no integer");
  }
  return sizes;
}

/// Takes an extent, or a start and an end.
ReduceAxis reduce_axis(const Any& range, const Any& name) {
  std::vector<Expr> ends = to_exprs(range, "the extent of an axis");
  if (!nb::isinstance<nb::tuple>(range) && !nb::isinstance<nb::list>(range))
    ends.insert(ends.begin(), 0);
  if (ends.size() != 2) throw InvalidInput("an axis has an extent, or a (start, end)");
  const Expr counter =
      te::reduce_axis(to_sizes(nb::make_tuple(ends[1] - ends[0]))[0], name_of(name));
  return {counter + cast(DType::Int64, ends[0]), counter};
}

Indices to_reduce_axes(nb::handle axes) {
  Indices counters;
  for (const nb::object& axis : to_items(axes)) {
    if (!nb::isinstance<ReduceAxis>(axis)) {
      throw InvalidModel(std::string("a reduction runs over axes from te.reduce_axis, not over ") +
                         nb::repr(axis).c_str() + "; te.minimum and te.maximum compare two values");
    }
    counters.push_back(nb::cast<const ReduceAxis&>(axis).counter);
  }
  return counters;
}

bool is_several(nb::handle values) {
  return nb::isinstance<nb::tuple>(values) || nb::isinstance<nb::list>(values);
}

nb::object compute(const Any& shape, const Any& element, const nb::list& axis_names,
                   const Any& name) {
  Indices axes;
  for (const Expr& size : to_sizes(shape)) {
    axes.push_back(axis_variable(name_of(axis_names[axes.size()]), size));
  }
  const nb::object given = element(*to_tuple(axes));
  const std::vector<Expr> values = to_exprs(given, "the element of a te.compute");
  if (!is_several(given)) return nb::cast(te::compute_over(axes, values[0], name_of(name)));
  return nb::tuple(to_list(te::compute_tuple_over(axes, values, name_of(name))));
}

nb::object reduce_tuple(const Any& values, const Any& axes, const Any& combine, const Any& identity,
                        const Any& where) {
  const auto fold = [&](const te::Tuple& left, const te::Tuple& right) {
    return to_exprs(combine(to_tuple(left), to_tuple(right)), "a result of `combine`");
  };
  return to_tuple(te::reduce_tuple(to_exprs(values, "an operand"), to_reduce_axes(axes), fold,
                                   to_exprs(identity, "`identity`"), operand(where)));
}

nb::object reduce(const Any& value, const Any& axes, const Any& combine, const Any& identity,
                  const Any& where) {
  if (is_several(value)) return reduce_tuple(value, axes, combine, identity, where);
  const auto fold = [&](Expr left, Expr right) {
    return to_expr(combine(std::move(left), std::move(right)), "the result of `combine`");
  };
  return nb::cast(
      te::reduce(operand(value), to_reduce_axes(axes), fold, operand(identity), operand(where)));
}

/// Python's own numbers get the types that they have in an expression.
Array to_table(nb::handle given, nb::handle dtype) {
  if (!dtype.is_none()) return from_plain_numbers(given, to_dtype(dtype));
  if (!is_plain_numbers(given)) return to_dense(to_view(given, Access::Read));
  Array floats = from_plain_numbers(given, DType::Float32);
  const DType own = to_dtype(nb::module_::import_("numpy").attr("asarray")(given).attr("dtype"));
  return own == DType::Float64 ? floats : from_plain_numbers(given, own);
}

void bind_tables(nb::module_& module) {
  module.def(
      "constant",
      [](const Any& array, const Any& dtype, const Any& name) {
        return te::constant(with_context([] { return std::string("the table"); },
                                         [&] { return to_table(array, dtype); }),
                            name_of(name));
      },
      nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("scatter_add", [](const Any& shape, const Any& index, const Any& value,
                               const Any& axes, const Any& where, const Any& name) {
    return te::scatter_add(to_sizes(shape), to_exprs(index, "an index"), operand(value),
                           to_reduce_axes(axes), operand(where), name_of(name));
  });
  module.def("histogram", [](const Any& values, const Any& bins, const Any& name) {
    return te::histogram(to_tensor(values, "`values`"), to_sizes(nb::make_tuple(bins))[0],
                         name_of(name));
  });
}

void bind_functions(nb::module_& module) {
  module.def("var", [](const Any& name) { return te::var(name_of(name)); });
  module.def("placeholder", [](const Any& shape, const Any& dtype, const Any& name) {
    return te::placeholder(to_sizes(shape), to_dtype(dtype), name_of(name));
  });
  module.def("compute", compute);
  module.def("reduce_axis", reduce_axis);
  module.def("reduce", reduce);
  using Reducer = Expr (*)(Expr, Indices, Expr);
  for (const auto& [name, reducer] :
       std::initializer_list<std::pair<const char*, Reducer>>{{"sum", te::sum},
                                                              {"prod", te::prod},
                                                              {"reduce_min", te::reduce_min},
                                                              {"reduce_max", te::reduce_max},
                                                              {"argmin", te::argmin},
                                                              {"argmax", te::argmax}}) {
    module.def(name, [reducer = reducer](const Any& value, const Any& axes, const Any& where) {
      return reducer(operand(value), to_reduce_axes(axes), operand(where));
    });
  }
  module.def("math", [](const Any& name, const nb::tuple& operands) {
    return te::math_function(name_of(name), to_exprs(operands, "an operand"));
  });
  module.def("minimum", [](const Any& a, const Any& b) { return min(operand(a), operand(b)); });
  module.def("maximum", [](const Any& a, const Any& b) { return max(operand(a), operand(b)); });
  module.def("select", [](const Any& condition, const Any& if_true, const Any& if_false) {
    return select(operand(condition), operand(if_true), operand(if_false));
  });
  module.def("cast",
             [](const Any& x, const Any& type) { return cast(to_dtype(type), operand(x)); });
  module.def("bitcast",
             [](const Any& x, const Any& type) { return bitcast(to_dtype(type), operand(x)); });
}

void bind_builder(nb::module_& module) {
  using te::Builder;
  nb::class_<Builder>(module, "Builder")
      .def("__init__", [](Builder* self, const Any& shape) { new (self) Builder(to_sizes(shape)); })
      .def("axes", [](const Builder& b) { return to_tuple(b.axes()); })
      .def("output",
           [](Builder& b, const Any& shape, const Any& dtype, const Any& name) {
             return b.output(to_sizes(shape), to_dtype(dtype), name_of(name));
           })
      .def("update",
           [](Builder& b, const Any& tensor, const Any& name) {
             return b.update(to_tensor(tensor, "the tensor to update"), name_of(name));
           })
      .def("local",
           [](Builder& b, const Any& shape, const Any& dtype, const Any& name) {
             return b.local(to_sizes(shape), to_dtype(dtype), name_of(name));
           })
      .def("let", [](Builder& b, const Any& value) { return b.let(operand(value)); })
      .def("store",
           [](Builder& b, const Tensor& tensor, const Any& at, const Any& value) {
             b.store(tensor, to_exprs(at, "an index"), operand(value));
           })
      .def("begin_for",
           [](Builder& b, const Any& extent, bool is_independent) {
             return is_independent ? b.begin_independent_for(operand(extent))
                                   : b.begin_for(operand(extent));
           })
      .def("begin_while",
           [](Builder& b, const Any& condition) { b.begin_while(operand(condition)); })
      .def("begin_if", [](Builder& b, const Any& condition) { b.begin_if(operand(condition)); })
      .def("begin_else", &Builder::begin_else)
      .def("end", &Builder::end)
      .def("finish", [](Builder& b) { return to_list(b.finish()); });
}

}  // namespace

void bind_te(nb::module_& module) {
  // NOLINTNEXTLINE(bugprone-unused-raii)
  nb::class_<ReduceAxis, Expr>(module, "ReduceAxis", "An index for a reduction to run over.");
  bind_functions(module);
  bind_tables(module);
  bind_builder(module);
}

}  // namespace tw::python
