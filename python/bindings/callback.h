#pragma once

#include <memory>
#include <string>

#include "gil.h"
#include "tilewright/error.h"
#include "values.h"

namespace tw::python {

/// A Python function that any thread may call or drop.
class Callback {
 public:
  explicit Callback(nb::handle function) : function_(function.inc_ref().ptr(), release) {}

  /// `use` is given the function. What that raises becomes an error about the model.
  template <class Use>
  auto operator()(const Use& use) const {
    const HoldGil gil;
    gil.require();
    try {
      return use(nb::handle(function_.get()));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      throw InvalidModel(std::string("its Python function raised ") +
                         nb::type_name(error.type()).c_str() + ": " +
                         to_text(nb::str(error.value()), "a message"));
    }
  }

 private:
  static void release(PyObject* function) {
    if (const HoldGil gil; gil) Py_DECREF(function);
  }

  std::shared_ptr<PyObject> function_;
};

}  // namespace tw::python
