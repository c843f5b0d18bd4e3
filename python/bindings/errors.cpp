#include <exception>
#include <string>
#include <string_view>

#include "bindings.h"
#include "tilewright/error.h"

// nanobind has no hook for a call that fits no signature, and shows the signatures. So
// python/CMakeLists.txt sends the module's errors through here, which costs a good call nothing.
void set_error(PyObject* type, const char* text) asm("__real_PyErr_SetString");
void set_plain_error(PyObject* type, const char* text) asm("__wrap_PyErr_SetString");

void set_plain_error(PyObject* type, const char* text) try {
  if (type != PyExc_TypeError ||
      std::string_view(text).find("(): incompatible function arguments") == std::string::npos) {
    return set_error(type, text);
  }
  const nanobind::object error =
      nanobind::module_::import_("tilewright._arguments").attr("refusal")(text);
  PyErr_SetObject(error.type().ptr(), error.ptr());
} catch (nanobind::python_error& error) {
  error.restore();
}

namespace tw::python {
namespace {

/// Later calls take precedence, so a base class goes first.
template <class Class>
nb::handle bind_error(nb::module_& module, const char* name, nb::handle base, const char* doc) {
  const std::string public_name = std::string("tilewright.") + name;
  const nb::handle type = PyErr_NewExceptionWithDoc(public_name.c_str(), doc, base.ptr(), nullptr);
  module.attr(name) = type;
  const auto translate = [](const std::exception_ptr& thrown, void* python_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Class& error) {
      // A message may hold a path, which need not be UTF-8.
      const std::string text = error.what();
      const nb::object message =
          nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
      PyErr_SetObject(static_cast<PyObject*>(python_type), message.ptr());
    }
  };
  nb::register_exception_translator(translate, type.ptr());
  return type;
}

}  // namespace

void bind_errors(nb::module_& module) {
  const nb::handle base =
      bind_error<Error>(module, "Error", PyExc_Exception, "The base of Tilewright's errors.");
  bind_error<InvalidModel>(module, "InvalidModel", base,
                           "A model, a library or a tensor expression is malformed.");
  bind_error<Unsupported>(module, "Unsupported", base,
                          "A model is valid, but Tilewright cannot compile or run it here.");
  bind_error<InvalidInput>(module, "InvalidInput", base,
                           "A tensor or an option does not suit the model.");
  bind_error<ScheduleError>(module, "ScheduleError", base, "A schedule step was refused.");
}

}  // namespace tw::python
