#include "arrays.h"

#include <nanobind/ndarray.h>

#include <bit>
#include <optional>
#include <string>
#include <string_view>

#include "gil.h"
#include "runtime/dlpack.h"
#include "support/dtype.h"
#include "tilewright/error.h"
#include "values.h"

namespace tw::python {
namespace {

/// Keeps an exported buffer alive. Any thread may drop it.
struct Buffer : Py_buffer {
  ~Buffer() {
    if (const HoldGil gil; gil) PyBuffer_Release(this);
  }
};

/// `code` is a format of Python's `struct` module, without its byte order.
std::optional<DType> element_type(std::string_view code, std::int64_t bytes) {
  if (code.size() != 1) return std::nullopt;
  const auto among = [&](std::string_view codes) { return codes.find(code) != codes.npos; };
  if (among("?")) return DType::Bool;
  if (among("efd"))
    return bytes == 2 ? DType::Float16 : bytes == 4 ? DType::Float32 : DType::Float64;
  if (!among("bhilqnBHILQN")) return std::nullopt;
  const DType narrowest = among("bhilqn") ? DType::Int8 : DType::UInt8;
  return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero<std::uint64_t>(bytes));
}

[[noreturn]] void reject_read_only() { throw InvalidInput("the array is read-only"); }

std::optional<StridedView> view_buffer(nb::handle tensor, Access access) {
  const auto buffer = std::make_shared<Buffer>();
  if (PyObject_GetBuffer(tensor.ptr(), buffer.get(), PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  std::string_view format = buffer->format != nullptr ? buffer->format : "B";
  const bool big_endian = format.starts_with('>') || format.starts_with('!');
  if (format.find_first_of("@=<>!^") == 0) format.remove_prefix(1);
  const std::optional<DType> type = element_type(format, buffer->itemsize);
  if (!type) return std::nullopt;
  if (access == Access::Write && buffer->readonly != 0) reject_read_only();
  StridedView view{
      *type, {buffer->shape, buffer->shape + buffer->ndim}, {}, buffer->buf, big_endian, buffer};
  if (buffer->strides != nullptr)
    view.strides.assign(buffer->strides, buffer->strides + buffer->ndim);
  return view;
}

/// numpy exports no buffer for ml_dtypes' bfloat16, so its bits go as integers.
StridedView view_other_numpy_type(nb::handle tensor, Access access) {
  const nb::object dtype = tensor.attr("dtype");
  const std::string name = to_text(dtype.attr("name"), "a type's name");
  if (name != "bfloat16") throw InvalidInput("no model takes or gives tensors of type " + name);
  StridedView view = to_view(tensor.attr("view")("uint16"), access);
  view.dtype = DType::BFloat16;
  view.big_endian = !nb::cast<bool>(dtype.attr("isnative"));
  return view;
}

/// Has the producer of a tensor on a CUDA device make `stream` wait for it, which nanobind omits.
nb::object export_for(nb::handle tensor, std::uintptr_t stream) {
  constexpr std::int64_t cuda = 2;
  constexpr std::int64_t cuda_managed = 13;
  if (!nb::hasattr(tensor, "__dlpack_device__")) return nb::borrow(tensor);
  try {
    const std::int64_t place = to_integer(tensor.attr("__dlpack_device__")()[0], "its device");
    if (place != cuda && place != cuda_managed) return nb::borrow(tensor);
    const nb::object method = tensor.attr("__dlpack__");
    try {
      return method(nb::arg("stream") = stream, nb::arg("max_version") = nb::make_tuple(1, 0));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError)) throw;  // Older producers know no versions.
    }
    return method(nb::arg("stream") = stream);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw InvalidInput("it refuses DLPack: " + to_text(nb::str(error.value()), "an error"));
  }
}

StridedView view_dlpack(nb::handle given, Access access, DlpackStream stream) {
  const nb::object tensor = stream ? export_for(given, *stream) : nb::borrow(given);
  const auto array = std::make_shared<nb::ndarray<nb::ro>>();
  nb::ndarray<> writable;
  if (access == Access::Write && nb::try_cast(tensor, writable, false)) {
    *array = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(tensor, *array, false)) {
    reject_type(tensor, "it", "a numpy array or a DLPack tensor");
  } else if (access == Access::Write) {
    reject_read_only();
  }
  const nb::dlpack::dtype type = array->dtype();
  const DLTensor described{
      .data = const_cast<void*>(array->data()),
      .device = {static_cast<DLDeviceType>(array->device_type()), array->device_id()},
      .ndim = static_cast<int>(array->ndim()),
      .dtype = {type.code, type.bits, type.lanes},
      .shape = const_cast<std::int64_t*>(array->shape_ptr()),
      .strides = const_cast<std::int64_t*>(array->stride_ptr()),
  };
  StridedView view = runtime::from_dlpack(described, stream.has_value());
  view.owner = array;
  return view;
}

}  // namespace

StridedView to_view(nb::handle tensor, Access access, DlpackStream stream) {
  if (std::optional<StridedView> view = view_buffer(tensor, access)) return *std::move(view);
  const nb::module_ numpy = nb::module_::import_("numpy");
  if (nb::isinstance(tensor, numpy.attr("ndarray"))) return view_other_numpy_type(tensor, access);
  if (access == Access::Read && nb::isinstance(tensor, numpy.attr("generic"))) {
    return view_other_numpy_type(numpy.attr("asarray")(tensor), access);
  }
  return view_dlpack(tensor, access, stream);
}

bool is_plain_numbers(nb::handle given) {
  PyObject* object = given.ptr();
  return PyList_Check(object) || PyTuple_Check(object) || PyLong_Check(object) ||
         PyFloat_CheckExact(object);
}

Array from_plain_numbers(nb::handle given, DType type) try {
  const nb::module_ numpy = nb::module_::import_("numpy");
  const nb::object natural = numpy.attr("asarray")(given);
  const std::string kind = to_text(natural.attr("dtype").attr("kind"), "a type's kind");
  if (std::string_view("biuf").find(kind) == std::string_view::npos)
    throw InvalidInput("it holds something other than numbers of 64 bits at most");
  const nb::object array = natural.attr("astype")(to_numpy(type));
  if (!is_float(type) && !nb::cast<bool>(nb::bool_(numpy.attr("array_equal")(array, natural))))
    throw InvalidInput("it holds a number that " + std::string(dtype_name(type)) + " cannot");
  return to_dense(to_view(array, Access::Read));
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_ValueError)) throw;
  throw InvalidInput("its lists differ in length or in depth");
}

nb::object to_numpy(const Array& array) {
  const bool as_bits = array.dtype() == DType::BFloat16;
  const DLDataType type = runtime::to_dlpack(as_bits ? DType::UInt16 : array.dtype());
  const std::vector<std::size_t> shape(array.shape().begin(), array.shape().end());
  const nb::capsule owner(new Array(array),
                          [](void* kept) noexcept { delete static_cast<Array*>(kept); });
  const nb::object result = nb::ndarray<nb::numpy>(array.data(), shape.size(), shape.data(), owner,
                                                   nullptr, {type.code, type.bits, 1})
                                .cast();
  return as_bits ? result.attr("view")(to_numpy(DType::BFloat16)) : result;
}

nb::object to_numpy(DType type) {
  if (type == DType::BFloat16) nb::module_::import_("ml_dtypes");
  return nb::module_::import_("numpy").attr("dtype")(to_python(dtype_name(type)));
}

}  // namespace tw::python
